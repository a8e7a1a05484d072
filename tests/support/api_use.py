"""Which functions of the C API the object layer calls, read from its source."""

import ast
import fnmatch
import re
from pathlib import Path

import ortkit
from ortkit.capi.cdata import ffi
from ortkit.capi.generated.slots import GETTERS, TABLES
from support.ledger import NO_JOB, RAW_ONLY, SUPERSEDED

FUNCTIONS = TABLES["OrtApi"]
PACKAGE = Path(ortkit.__file__).parent
JOBLESS = {name for names in NO_JOB.values() for name in names.split()}
# compat is a user of ortkit, and may call the raw layer like any other.
SOURCES = [path for path in PACKAGE.rglob("*.py") if not {"generated", "compat"} & set(path.parts)]
RAW_PATTERNS = [pattern for names in RAW_ONLY.values() for pattern in names.split()]


def names_in_python(path):
    """Attributes, and strings that are or spell a name. Comments and docstrings do not count."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.JoinedStr):
            parts = "".join(
                part.value if isinstance(part, ast.Constant) else "*" for part in node.values
            )
            if re.fullmatch(r"[A-Z]\w{8,}\*\w*", parts):
                yield from fnmatch.filter(FUNCTIONS, parts)


def released_by_type(called):
    """`Api.releaser` finds the release function of whatever a call hands over."""
    for table, functions in TABLES.items():
        fields = dict(ffi.typeof(table).fields)
        for name in called & functions.keys():
            for parameter in fields[name].type.args:
                if made := re.fullmatch(r"(?:struct )?Ort(\w+?)(?:V2)? \* \*", parameter.cname):
                    yield f"Release{made[1]}"


def used_functions():
    names = {name for path in SOURCES for name in names_in_python(path)}
    for path in PACKAGE.rglob("*.c"):
        names.update(re.findall(r"engine->(\w+)\(", path.read_text("utf-8")))
    names.update(getter for table, getter in GETTERS.items() if names & TABLES[table].keys())
    return (names | set(released_by_type(names)) - JOBLESS - set(RAW_PATTERNS)) & FUNCTIONS.keys()


USED = used_functions()
UNUSED = FUNCTIONS.keys() - USED - SUPERSEDED.keys() - JOBLESS
