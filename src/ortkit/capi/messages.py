"""Take the C++ out of the engine's messages."""

from __future__ import annotations

import re

from ortkit._base.wording import printable

_LOCATION = re.compile(r"(?<!\S)\S*?[\w-]\.(?:cc|cpp|cu|h|hpp|mm):\d+ ")
_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")
_QUALIFIED_NAME = re.compile(r"[^(\n.]{0,400}::[^(\n. ]*(?: ?[^(\n. ]*>)?(?=\()")
_SIGNATURE_TAIL = re.compile(r"(?: const| mutable)?(?:::[\w~]*| ?(?=\[with ))?")
_FAILED_CHECK = re.compile(r"[^\n]{0,300}? was false\. ?(?=\S)")
_LONGEST = 4000


def plain_message(detail: str) -> str:
    before, *located = _LOCATION.split(_STATUS_PREFIX.sub("", detail[:_LONGEST]))
    text = before + "".join(map(_without_function, located))
    return printable(text.strip() or detail[:_LONGEST].strip(), keep="\n\t")


def _without_function(text: str) -> str:
    """Drop the function that follows a source location: a whole signature, or just a name."""
    if name := _QUALIFIED_NAME.match(text):
        position = name.end()
        while text[position : position + 1] in ("(", "<", "["):
            position = _past_brackets(text, position)
            if tail := _SIGNATURE_TAIL.match(text, position):
                position = tail.end()
        text = text[position:].lstrip()
    else:
        text = text.partition(" ")[2]
    check = _FAILED_CHECK.match(text)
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
