"""The operators that upstream builds on `std::regex`. They match bytes, not characters."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, each, single, to_bytes, to_text
from ortkit.contrib.text._ecma_syntax import translate
from ortkit.contrib.text._patterns import (
    MOST_CACHED,
    Span,
    keep_of,
    pattern_of,
    tokens_with_offsets,
)
from ortkit.errors import InputError

_REFERENCE = re.compile(rb"\$([$&`']|\d\d?)")


@contrib_op(inputs=["string"] * 3, outputs=["string"])
def StringECMARegexReplace(
    texts: Array, pattern: Array, rewrite: Array, *, global_replace: int = 1, ignore_case: int = 0
) -> Array:
    replace = _replacer(
        pattern_of(pattern), single(rewrite, "The rewrite"), not global_replace, ignore_case
    )
    return each(lambda text: to_text(replace(to_bytes(text))), texts)


@contrib_op(inputs=["string"] * 3, outputs=["string", "int64", "int64", "int64"])
def StringECMARegexSplitWithOffsets(
    texts: Array, pattern: Array, keep: Array, *, ignore_case: int = 0
) -> tuple[Array, Array, Array, Array]:
    delimiters, kept = _compiled(pattern_of(pattern), ignore_case), keep_of(keep)
    is_kept = _compiled(kept, ignore_case).fullmatch if kept else None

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

    return tokens_with_offsets(texts, spans)


@functools.lru_cache(MOST_CACHED)
def _compiled(pattern: str, ignore_case: int) -> re.Pattern[bytes]:
    try:
        return re.compile(translate(to_bytes(pattern)), re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"{pattern[:200]!r} is not an ECMAScript pattern: {reason}.") from None


@functools.lru_cache(MOST_CACHED)
def _replacer(pattern: str, rewrite: str, once: bool, ignore_case: int) -> Callable[[bytes], bytes]:
    regex = _compiled(pattern, ignore_case)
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


OPS = (StringECMARegexReplace, StringECMARegexSplitWithOffsets)
