"""The operators built on RE2. The `sub` and `split` of its Python package follow other rules."""

import functools
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, each, single, to_bytes, to_text
from ortkit.contrib.text._patterns import (
    MOST_CACHED,
    Span,
    keep_of,
    pattern_of,
    tokens_with_offsets,
)
from ortkit.errors import import_extra

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{1,3}|.|", re.DOTALL)
_ASCII_SET = r"\\[dswDSWtnrf\W]"
_ONE_CLASS = re.compile(rf"(?:{_ASCII_SET}|[\w ,]|\[(?:\[:\w+:\]|{_ASCII_SET}|[^\\\[\]])+\])(\+?)")


@contrib_op(inputs=["string"] * 3, outputs=["string"])
class StringRegexReplace:
    def __init__(self, global_replace: int = 1) -> None:
        _library()
        self._once = not global_replace

    def __call__(self, texts: Array, pattern: Array, rewrite: Array) -> Array:
        replace = _replacer(pattern_of(pattern), single(rewrite, "The rewrite"), self._once)
        return each(replace, texts)


@contrib_op(inputs=["string"] * 3, outputs=["string", "int64", "int64", "int64"])
class StringRegexSplitWithOffsets:
    def __init__(self) -> None:
        _library()

    def __call__(self, texts: Array, pattern: Array, keep: Array) -> tuple[Array, ...]:
        delimiters, kept = _compiled(pattern_of(pattern)), keep_of(keep)
        return tokens_with_offsets(
            texts, functools.partial(_spans, delimiters, _compiled(kept) if kept else None)
        )


def _library() -> ModuleType:
    return import_extra("re2", extra="regex", purpose="An RE2 operator")


@functools.lru_cache(MOST_CACHED)
def _compiled(pattern: str) -> Any:
    """None for an invalid pattern, which matches nothing."""
    re2 = _library()
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(to_bytes(pattern), options)
    except (re2.error, UnicodeDecodeError):  # the message may quote half a character
        return None


@functools.lru_cache(MOST_CACHED)
def _replacer(pattern: str, rewrite: str, once: bool) -> Callable[[str], str]:
    regex, (parts, whole) = _compiled(pattern), _parsed(rewrite)
    groups = [int(name) for name in _ESCAPE.findall(to_bytes(rewrite)) if name.isdigit()]
    if regex is None or max(groups, default=0) > regex.groups or (once and not whole):
        return str

    def replace(text: str) -> str:
        data, output, position = to_bytes(text), [], 0
        for match, begin, end in _matches(regex, data):
            output.append(data[position:begin])
            output += (
                [match[p] or b"" if isinstance(p, int) else p for p in parts] if groups else parts
            )
            position = end
            if once:
                break
        return to_text(b"".join([*output, data[position:]]))

    quick = None if groups else _as_standard_class(pattern)
    if quick is None:
        return replace
    template = to_text(b"".join(parts)).replace("\\", r"\\")
    return lambda text: quick.sub(template, text, count=once) if _is_utf8(text) else replace(text)


def _parsed(rewrite: str) -> tuple[list[Any], bool]:
    """Its literals and group numbers, and False if an unknown escape cuts it short."""
    first, *rest = _ESCAPE.split(to_bytes(rewrite))
    parts = [first]
    for name, literal in zip(rest[::2], rest[1::2], strict=True):
        if not name.isdigit() and name != b"\\":
            return parts, False
        parts += [int(name) if name.isdigit() else name, literal]
    return parts, True


def _as_standard_class(pattern: str) -> re.Pattern[str] | None:
    """A call into RE2 for each match is slow. A lone class such as `\\s+` matches often and cannot
    backtrack, so `re` takes it, with the members that RE2 reports."""
    shape = _ONE_CLASS.fullmatch(pattern) if pattern.isascii() else None
    if shape is None:
        return None
    accepts = _compiled(pattern).fullmatch
    members = "".join(f"\\x{byte:02x}" for byte in range(128) if accepts(bytes([byte])))
    members += "\x80-\U0010ffff" if accepts("é".encode()) else ""
    # `re` scans for the start of `[x][x]*` faster than for that of `[x]+`.
    return re.compile(f"[{members}]" + f"[{members}]*" * bool(shape[1])) if members else None


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _matches(regex: Any, data: bytes) -> Iterator[tuple[Any, int, int]]:
    """An empty match counts neither directly after another match, nor inside a character."""
    last_end, resume = -1, 0
    for match in regex.finditer(data):
        begin, end = match.span()
        if begin < resume:
            continue
        if begin == end:
            resume = _next_character(data, end)
        if end != last_end:
            yield match, begin, end
        last_end = end


def _next_character(data: bytes, position: int) -> int:
    character = _CHARACTER.match(data, position)
    assert character
    return character.end()


def _spans(delimiters: Any, kept: Any, data: bytes) -> Iterator[Span]:
    view, position = memoryview(data), 0
    # Each search sees only the rest of the text, so `^` and `\b` match at its start.
    while delimiters and delimiters.groups and (match := _delimiter(delimiters, view[position:])):
        begin, end = match.span(1)
        if begin:
            yield position, position + begin
        if kept and kept.fullmatch(data[position + begin : position + end]):
            yield position + begin, position + end
        position += match.end()
    if position < len(data):
        yield position, len(data)


def _delimiter(delimiters: Any, rest: memoryview) -> Any:
    """The first match that consumes something and has a group 1."""
    return next((m for m in delimiters.finditer(rest) if m.end() > m.start() <= m.start(1)), None)


OPS = (StringRegexReplace, StringRegexSplitWithOffsets)
