"""Each function of OrtApi is used by the object layer, or is in the ledger with a reason."""

import ast
import fnmatch
import re
from pathlib import Path

from ledger import NO_JOB, RAW_ONLY, SUPERSEDED

import ortkit
from ortkit.capi.cdata import ffi
from ortkit.capi.generated.slots import GETTERS, TABLES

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


def test_every_function_of_api_1_to_10_is_wrapped_or_superseded():
    assert sorted(name for name in UNUSED if FUNCTIONS[name][1] <= 10) == []
    assert sorted(JOBLESS - (FUNCTIONS.keys() - USED)) == []


def test_every_function_is_accounted_for():
    excused = {name for pattern in RAW_PATTERNS for name in fnmatch.filter(UNUSED, pattern)}
    assert sorted(UNUSED - excused) == []


def test_the_ledger_has_no_stale_entry():
    assert [pattern for pattern in RAW_PATTERNS if not fnmatch.filter(UNUSED, pattern)] == []
    assert [old for old, new in SUPERSEDED.items() if old in USED or new not in USED] == []
