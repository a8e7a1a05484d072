"""The ops that replace and split by a regular expression, in two dialects.

RE2's do not use the `sub` and `split` of its Python package, which follow other rules.
ECMAScript's, which upstream builds on `std::regex`, match bytes and not characters.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import (
    Array,
    contrib_op,
    each,
    single,
    strings,
    to_bytes,
    to_text,
    vector,
)
from ortkit.contrib.text._ecma_syntax import translate
from ortkit.errors import InputError

Span = tuple[int, int]

_MOST_CACHED = 256
"""A pattern is an input, so it is compiled on first sight and not at load."""

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{1,3}|.|", re.DOTALL)
_LONG = 400  # characters, from which one call into Arrow beats a call for each match

_REFERENCE = re.compile(rb"\$([$&`']|\d\d?)")


def _pattern_of(array: Array) -> str:
    pattern: str = single(array, "The pattern")
    if not pattern:
        raise InputError("The pattern must not be empty.")
    return pattern


def _keep_of(array: Array) -> str:
    return single(array, "The pattern of delimiters to keep") if array.size else ""


def _tokens_with_offsets(
    texts: Array, spans_of: Callable[[bytes], Iterable[Span]]
) -> tuple[Array, Array, Array, Array]:
    """Tokens, their first and last byte offsets, and where each text's tokens start."""
    tokens: list[str] = []
    spans: list[Span] = []
    splits = [0]
    for data in map(to_bytes, vector(texts, "The text").tolist()):
        found = list(spans_of(data))
        tokens += [to_text(data[begin:end]) for begin, end in found]
        spans += found
        splits.append(len(spans))
    begins, ends = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    return strings(tokens), begins, ends, np.array(splits, np.int64)


@contrib_op(inputs=["string"] * 3, outputs=["string"])
class StringRegexReplace:
    def __init__(self, global_replace: int = 1) -> None:
        _re2()
        self._once = not global_replace

    def __call__(self, texts: Array, pattern: Array, rewrite: Array) -> Array:
        replace = _re2_replacer(_pattern_of(pattern), single(rewrite, "The rewrite"), self._once)
        return each(replace, texts)


@contrib_op(inputs=["string"] * 3, outputs=["string", "int64", "int64", "int64"])
class StringRegexSplitWithOffsets:
    def __init__(self) -> None:
        _re2()

    def __call__(self, texts: Array, pattern: Array, keep: Array) -> tuple[Array, ...]:
        delimiters, kept = _re2_compiled(_pattern_of(pattern)), _keep_of(keep)
        return _tokens_with_offsets(
            texts, functools.partial(_spans, delimiters, _re2_compiled(kept) if kept else None)
        )


def _re2() -> ModuleType:
    return import_extra("re2", extra="regex", purpose="An RE2 operator")


@functools.lru_cache(_MOST_CACHED)
def _re2_compiled(pattern: str) -> Any:
    """None for an invalid pattern, which matches nothing."""
    re2 = _re2()
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(to_bytes(pattern), options)
    except (re2.error, UnicodeDecodeError):  # the message may quote half a character
        return None


@functools.lru_cache(_MOST_CACHED)
def _re2_replacer(pattern: str, rewrite: str, once: bool) -> Callable[[str], str]:
    regex, (parts, whole) = _re2_compiled(pattern), _parsed(rewrite)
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


@contrib_op(inputs=["string"] * 3, outputs=["string"])
def StringECMARegexReplace(
    texts: Array, pattern: Array, rewrite: Array, *, global_replace: int = 1, ignore_case: int = 0
) -> Array:
    replace = _ecma_replacer(
        _pattern_of(pattern), single(rewrite, "The rewrite"), not global_replace, ignore_case
    )
    return each(lambda text: to_text(replace(to_bytes(text))), texts)


@contrib_op(inputs=["string"] * 3, outputs=["string", "int64", "int64", "int64"])
def StringECMARegexSplitWithOffsets(
    texts: Array, pattern: Array, keep: Array, *, ignore_case: int = 0
) -> tuple[Array, Array, Array, Array]:
    delimiters, kept = _ecma_compiled(_pattern_of(pattern), ignore_case), _keep_of(keep)
    is_kept = _ecma_compiled(kept, ignore_case).fullmatch if kept else None

    def spans(data: bytes) -> Iterator[Span]:
        position = 0
        for match in delimiters.finditer(data):
            begin, end = match.span()
            if position < begin:
                yield position, begin
            if is_kept and is_kept(match[0]):
                yield begin, end
            position = end
        if position < len(data):
            yield position, len(data)

    return _tokens_with_offsets(texts, spans)


@functools.lru_cache(_MOST_CACHED)
def _ecma_compiled(pattern: str, ignore_case: int) -> re.Pattern[bytes]:
    try:
        return re.compile(translate(to_bytes(pattern)), re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"{pattern[:200]!r} is not an ECMAScript pattern: {reason}.") from None


@functools.lru_cache(_MOST_CACHED)
def _ecma_replacer(
    pattern: str, rewrite: str, once: bool, ignore_case: int
) -> Callable[[bytes], bytes]:
    regex = _ecma_compiled(pattern, ignore_case)
    parts = _REFERENCE.split(to_bytes(rewrite))  # literal, reference, literal, ...
    if not {b"`", b"'"} & set(parts[1::2]):
        template = [part.replace(b"\\", b"\\\\") for part in parts]
        template[1::2] = [_in_template(name, regex.groups) for name in parts[1::2]]
        return functools.partial(regex.sub, b"".join(template), count=once)

    def replace(data: bytes) -> bytes:
        output, position = [], 0
        for match in itertools.islice(regex.finditer(data), 1 if once else None):
            before, filled = data[position : match.start()], parts.copy()
            filled[1::2] = [_referred(name, match, before) for name in parts[1::2]]
            output += [before, *filled]
            position = match.end()
        return b"".join([*output, data[position:]])

    return replace


def _in_template(name: bytes, groups: int) -> bytes:
    if name == b"$":
        return name
    group = 0 if name == b"&" else int(name)
    return b"\\g<%d>" % group if group <= groups else b""


def _referred(name: bytes, match: re.Match[bytes], before: bytes) -> bytes:
    if name.isdigit():
        return (match[int(name)] or b"") if int(name) <= match.re.groups else b""
    if name == b"'":
        return match.string[match.end() :]
    return before if name == b"`" else match[0] if name == b"&" else name
