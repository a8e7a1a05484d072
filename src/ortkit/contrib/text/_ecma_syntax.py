"""Translate the ECMAScript dialect of C++'s `std::regex` into a pattern for `re`, on bytes."""

import re
import string

_EVERY = frozenset(range(256))
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    name.encode(): frozenset(members.encode())
    for name, members in {
        "alnum": string.ascii_letters + string.digits,
        "alpha": string.ascii_letters,
        "blank": " \t",
        "cntrl": "".join(map(chr, [*range(32), 127])),
        "digit": string.digits,
        "graph": _GRAPHIC,
        "lower": string.ascii_lowercase,
        "print": _GRAPHIC + " ",
        "punct": string.punctuation,
        "space": string.whitespace,
        "upper": string.ascii_uppercase,
        "xdigit": string.hexdigits,
        "d": string.digits,
        "s": string.whitespace,
        "w": string.ascii_letters + string.digits + "_",
    }.items()
}
_CONTROLS = dict(zip(b"0bfnrtv", b"\0\b\f\n\r\t\v", strict=True))
_ASSERTIONS = {b"^": rb"\A", b"$": rb"\Z", rb"\b": rb"\b", rb"\B": rb"(?!\b)", b"|": b"|"}

_ESCAPE = rb"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c.|[^xuc])"
_MEMBER = rb"\[:\w*:\]|\[=.=\]|\[\..\.\]|%b|[^\\\]]" % _ESCAPE
_MEMBERS = re.compile(rb"(%b)(?:-(%b))?" % (_MEMBER, _MEMBER), re.DOTALL)
_TOKENS = re.compile(
    rb"(?P<repeat>(?:[*+?]|\{\d+(?:,\d*)?\})\??)"
    rb"|(?P<open>\((?:\?[:=!]|(?!\?)))"
    rb"|\[(?P<negated>\^?+)(?P<members>(?:%b)*+)\]"
    rb"|(?P<reference>\\[1-9]\d*)"
    rb"|%b|(?P<stray>[\\(\[{])|." % (_MEMBER, _ESCAPE),
    re.DOTALL,
)


def translate(pattern: bytes) -> bytes:
    """Raises `re.error` for what the dialect lacks, so that Python's extensions mean nothing."""
    parts: list[bytes] = []
    groups: list[int] = []  # where each open one starts in `parts`
    operand: int | None = None  # where what a quantifier would repeat starts
    for token in _TOKENS.finditer(pattern):
        text = token[0]
        if token["stray"] or (text == b")" and not groups) or (token["repeat"] and operand is None):
            raise re.error(f"unexpected {text.decode()!r} at byte {token.start()}")
        if token["repeat"]:
            # A second quantifier repeats the first: `a++` is not possessive.
            parts[operand:] = [b"(?:%b)%b" % (b"".join(parts[operand:]), text)]
        elif token["open"]:
            groups.append(len(parts))
            parts.append(text)
            operand = None
        elif text == b")":
            operand = groups.pop()
            parts.append(text)
        else:
            operand = None if text in _ASSERTIONS else len(parts)
            parts.append(_ASSERTIONS.get(text) or _atom(token))
    return b"".join(parts)


def _atom(token: re.Match[bytes]) -> bytes:
    if token["reference"]:
        if len(token[0]) > 3:  # `re` would read it as octal
            raise re.error("a back reference has at most two digits")
        return token[0]
    if token["members"] is not None:
        return _one_of(_members(token["members"]), negated=bool(token["negated"]))
    return rb"[^\r\n]" if token[0] == b"." else _one_of(_bytes_of(token[0]))


def _members(text: bytes) -> frozenset[int]:
    found: set[int] = set()
    for first, last in _MEMBERS.findall(text):
        low, high = _bytes_of(first), _bytes_of(last or first)
        if last and (len(low) > 1 or len(high) > 1 or min(low) > min(high)):
            raise re.error(f"bad range {(first + b'-' + last).decode('latin-1')!r}")
        found.update(range(min(low), min(high) + 1) if last else low)
    return frozenset(found)


def _bytes_of(member: bytes) -> frozenset[int]:
    """The bytes that a literal, an escape or a named class stands for."""
    if member.startswith(b"[:"):
        if (name := member[2:-2].lower()) not in _CLASSES:
            raise re.error(f"unknown class {member.decode()!r}")
        return _CLASSES[name]
    if len(member) == 1:
        return frozenset(member)
    if member.startswith(b"["):
        return frozenset(member[2:3])
    letter = member[1:2]
    if members := _CLASSES.get(letter.lower()):
        return _EVERY - members if letter.isupper() else members
    if letter in b"xu":
        return frozenset([int(member[2:], 16) & 0xFF])
    # GNU's library reads `\cJ` as J, and not as a control character.
    return frozenset([member[-1] if letter == b"c" else _CONTROLS.get(member[1], member[1])])


def _one_of(members: frozenset[int], *, negated: bool = False) -> bytes:
    if not members:
        members, negated = _EVERY, not negated
    return b"[%b%b]" % (b"^" * negated, b"".join(b"\\x%02x" % byte for byte in sorted(members)))
