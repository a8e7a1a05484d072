"""The engine's English: the phrases that ortkit acts on, its plain form, and its logger."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ortkit._base.wording import printable

if TYPE_CHECKING:
    import logging

# The engine has one code for most failures, so these are known only by their wording.
CPU_FALLBACK_FORBIDDEN = "fallback to CPU EP has been explicitly disabled"
DIRECTML_HIDES_REASON = r"DmlExecutionProvider.* 8007023E"
DOMAIN_UNUSED = "not used"
IR_TOO_NEW = r"max supported IR version: (\d+)|Unknown model file format version"
KERNEL_TOO_LARGE = r"Invalid input shape: \{"
LOAD_FAILED = r"^(Load model from .*? failed|Failed to load model with error): ?"
INDEX_OUT_OF_RANGE = r"idx=(-?\d+) must be within the inclusive range \[-?\d+,(-?\d+)\]"
NO_BROADCAST = r"broadcast an axis by a dimension other than 1\. (\d+) by (\d+)"
NO_CONCAT = r"mismatched dimensions of (\d+) and (\d+)"
NO_KERNEL = r"(?:Could not find an implementation|Failed to find kernel) for (?:\S+\.)?(\w*)"
NO_LOCALE = r"Failed to construct locale with name:([^:]*)"
NO_RESHAPE = r"cannot be reshaped to the requested shape.*requested shape:\{(-?\d*)"
NODE_FAILED = r"Non-zero status code .*? running (\S+) node\. Name:'(.*?)' Status Message: "
NOTHING_COMPILED = "Unable to compile any nodes"
NOT_IN_OPSET = r"No Op registered for|Unrecognized attribute|Op registered for \S+ is deprecated"
OUT_OF_MEMORY = r"bad.alloc|Failed to allocate memory"
SHAPES_REFUSED = r"(?<=\[ShapeInferenceError\] )"
TYPE_REFUSED = r"(?<=Type Error: )Type (?:'|parameter)"
WRONG_CHANNELS = r"C: (\d+) kernel channels: (\d+) group: (\d+)"
NO_SUCH_ATTRIBUTE = "(?i)no attribute"
OUTPUT_LOST = r"(?s)Failed to find node output.*? output: (.*?)\.?$"
OUTPUT_NAMED = "output '{}'"
OP_UNKNOWN = r"(?:Fatal error: )?(\S+?)(?:\(-?\d+\))? is not a registered function/op"
OPSET_TOO_NEW = r"support for domain (\S*) is till opset (\d+)"
SAVING_FOR_THIS_PROCESSOR = "Serializing optimized model"
STOPPED = "Exiting due to terminate flag"
TREES_DECLINED = "ortkit declines a tree ensemble: "
TYPE_UNREGISTERED = "registered"
NO_PROVIDER_FACTORY = "Failed to load shared library"
WRONG_BUFFER = (
    r"(?:shape verification failed|OrtValue provided for output|pre-allocated output shape)"
    r".*?\{([\d,]*)\}.*?\{([\d,]*)\}"
)

# Compiled on first use: most programs meet no message.
# The engine puts no space between "failed:" or "failed." and the location that follows.
_GLUED = r"(\b(?:[Ff]ailed|[Ee]rror)[:.])(?=\S*?[\w-]\.(?:cc|cpp|cu|h|hpp|mm):\d+ )"
_LOCATION = r"(?<!\S)\S*?[\w-]\.(?:cc|cpp|cu|h|hpp|mm):\d+ "
_STATUS_PREFIX = r"\[ONNXRuntimeError\] : \d+ : \w+ : "
_QUALIFIED_NAME = r"[^(\n.]{0,400}::[^(\n. ]*(?: ?[^(\n. ]*>)?(?=\()"
_SIGNATURE_TAIL = r"(?: const| mutable)?(?:::[\w~]*| ?(?=\[with ))?"
_FAILED_CHECK = r"[^\n]{0,300}? was false\. ?(?=\S)"
_LONGEST = 4000

tap: Callable[[int, str, str, str], bool] | None = None
"""Gets each record of the engine's log first: its severity, id, location and message. It returns
True to keep the record from the logger."""


def says(speaker: object, phrase: str) -> re.Match[str] | None:
    """Find a phrase in the engine's own words: the `detail` of an error or of a log record."""
    return re.search(phrase, getattr(speaker, "detail", None) or "")


@functools.cache
def logger() -> "logging.Logger":
    """The `ortkit` logger. `logging` is slow to import, and most programs get no record."""
    import logging

    found = logging.getLogger("ortkit")
    # The engine logs most failures as well as returning them. Without a handler, logging would
    # print those to stderr even when the program catches the exception.
    found.addHandler(logging.NullHandler())
    # The engine logs a stop inside a Loop, If or Scan as an error of that node.
    found.addFilter(lambda record: not says(record, STOPPED))
    return found


def plain_message(detail: str) -> str:
    """A message without source locations and C++ signatures, and safe to print."""
    spaced = re.sub(_GLUED, r"\1 ", re.sub(_STATUS_PREFIX, "", detail[:_LONGEST]))
    before, *located = re.split(_LOCATION, spaced)
    text = before + "".join(map(_without_function, located))
    return printable(text.strip() or detail[:_LONGEST].strip(), keep="\n\t")


def _without_function(text: str) -> str:
    """Drop the function that follows a source location: a whole signature, or just a name."""
    if name := re.match(_QUALIFIED_NAME, text):
        position = name.end()
        while text[position : position + 1] in ("(", "<", "["):
            position = _past_brackets(text, position)
            if tail := re.compile(_SIGNATURE_TAIL).match(text, position):
                position = tail.end()
        text = text[position:].lstrip()
    else:
        text = text.partition(" ")[2]
    check = re.match(_FAILED_CHECK, text)
    return text[check.end() :] if check else text


def _past_brackets(text: str, start: int) -> int:
    opening = text[start]
    closing = {"(": ")", "<": ">", "[": "]"}[opening]
    depth = 0
    for position in range(start, len(text)):
        depth += (text[position] == opening) - (text[position] == closing)
        if depth == 0:
            return position + 1
    return len(text)
