"""The character classes of onnxruntime-extensions: fixed tables, not Unicode's categories."""

import unicodedata
from collections.abc import Iterator

Ranges = tuple[range, ...]


def _ranges(table: str) -> Ranges:
    bounds = (entry.split("-") for entry in table.split())
    return tuple(range(int(ends[0], 16), int(ends[-1], 16) + 1) for ends in bounds)


def code_points(ranges: Ranges) -> Iterator[int]:
    return (point for span in ranges for point in span)


def regex_class(ranges: Ranges) -> str:
    """What goes between the brackets of an `re` character class."""
    return "".join(f"\\U{span[0]:08x}-\\U{span[-1]:08x}" for span in ranges)


LOWER = _ranges("41-5A C0-D6 D8-DE 399-39D 39F 3A0 410-42F 1F08-1F68")
SPACE = _ranges("9 A D 20 A0 2000-200A 202F 205F 3000")
PUNCT = _ranges(
    "21-2F 3A-40 5B-60 7B-7E A1 A7 AB B6 B7 BB BF 37E 387 2010-2027 2030-2043 2045-2051 "
    "2053-205E 3001-3003 3008-3011 3014-301F 3030 303D"
)
CJK = _ranges("3400-4DBF 4E00-9FFF F900-FAFF 20000-2A6DF 2A700-2CEAF 2F800-2FA1F")
CONTROL = _ranges(
    "0-8 B C E-1F 80-9F AD 378 379 380-383 38B 38D 3A2 200B-200F 202A-202E 2060-206E 2E9A "
    "2EF4-2EFE "
    # These are in CJK too, which wins unless its splitting is off.
    "9FFD 9FFE FA6E FA6F FADA-FAFE 2A6DE 2B735-2B73E 2B81E 2B81F 2CEA2-2CEAE 2FA1E"
)

# Tables for `str.translate`.
TO_LOWER = {point: point + 32 for point in code_points(LOWER)}
STRIP_ACCENTS: dict[int, int | None] = {
    **{point: ord(unicodedata.normalize("NFD", chr(point))[0]) for point in range(0xC0, 0x100)},
    **dict.fromkeys(range(0x300, 0x370)),
}
