"""The operators built on RE2. The `sub` and `split` of its Python package follow other rules."""

import functools
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortkit._base.wording import import_extra
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, each, single, to_bytes, to_text
from ortkit.contrib.text._patterns import (
    MOST_CACHED,
    Span,
    keep_of,
    pattern_of,
    tokens_with_offsets,
)

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{1,3}|.|", re.DOTALL)
_LONG = 400  # characters, from which one call into Arrow beats a call for each match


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

    def replace_at_once(text: str) -> str:
        """`google-re2` has no call that replaces, and each match through it costs microseconds.
        Arrow has RE2's own, for valid UTF-8."""
        if len(text) < _LONG or (arrow := _arrow()) is None:
            return replace(text)
        try:
            scalar = arrow.scalar(text, arrow.large_string())
            return str(arrow.compute.replace_substring_regex(scalar, pattern, rewrite).as_py())
        except (UnicodeError, arrow.ArrowException):
            return replace(text)

    return replace_at_once if whole and not once else replace


@functools.cache
def _arrow() -> Any:
    try:
        import pyarrow.compute
    except ImportError:
        return None
    return pyarrow


def _parsed(rewrite: str) -> tuple[list[Any], bool]:
    """Its literals and group numbers, and False if an unknown escape cuts it short."""
    first, *rest = _ESCAPE.split(to_bytes(rewrite))
    parts = [first]
    for name, literal in zip(rest[::2], rest[1::2], strict=True):
        if not name.isdigit() and name != b"\\":
            return parts, False
        parts += [int(name) if name.isdigit() else name, literal]
    return parts, True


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
