"""Each function of OrtApi is used by the object layer, or is in the ledger with a reason."""

import fnmatch

from support.api_use import FUNCTIONS, JOBLESS, RAW_PATTERNS, UNUSED, USED
from support.ledger import SUPERSEDED


def test_every_function_of_api_1_to_10_is_wrapped_or_superseded():
    assert sorted(name for name in UNUSED if FUNCTIONS[name][1] <= 10) == []
    assert sorted(JOBLESS - (FUNCTIONS.keys() - USED)) == []


def test_every_function_is_accounted_for():
    excused = {name for pattern in RAW_PATTERNS for name in fnmatch.filter(UNUSED, pattern)}
    assert sorted(UNUSED - excused) == []


def test_the_ledger_has_no_stale_entry():
    assert [pattern for pattern in RAW_PATTERNS if not fnmatch.filter(UNUSED, pattern)] == []
    assert [old for old, new in SUPERSEDED.items() if old in USED or new not in USED] == []
