"""Dimensions whose names say how they follow from others, such as ``past + sequence``."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from fractions import Fraction

_LONGEST = 200
_OPERATORS: dict[type, Callable[..., Fraction | int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
# As sympy prints them, which the exporters use.
_FUNCTIONS: dict[str, Callable[..., Fraction | int]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "Min": min,
    "Max": max,
}
# What exporters of decoders call the width of the mask. The second holds only for one new token.
_WHOLE_SEQUENCE = ("total_sequence_length", "past_sequence_length + 1")


class Formulas:
    """Those among `dimensions` that are arithmetic on the rest. ``seq-len`` is only a name, unless
    both ``seq`` and ``len`` are dimensions too."""

    def __init__(self, dimensions: Collection[str]) -> None:
        self._found: dict[str, tuple[ast.expr, list[str]]] = {}
        for name in dimensions:
            meant = ["past_sequence_length + sequence_length"] * (name in _WHOLE_SEQUENCE)
            for text in [*meant, name]:
                if (found := _parse(text)) and all(each in dimensions for each in found[1]):
                    self._found.setdefault(name, found)

    def settled(self, known: Mapping[str, int], free: Mapping[str, int]) -> dict[str, int]:
        """A size for each name. Those in `free` give way where a formula links them to others."""
        sizes, fixed = {**free, **known}, set(known)
        for name, (formula, terms) in self._found.items():
            if name in known and (open_terms := [each for each in terms if each not in fixed]):
                sizes |= _solved(formula, known[name], open_terms[0], sizes)
                fixed.update(terms)
        for name, (formula, _) in self._found.items():
            if name not in known and (size := _size(formula, sizes)) is not None:
                sizes[name] = size
        return sizes


def _parse(text: str) -> tuple[ast.expr, list[str]] | None:
    """A formula, and the names in it from left to right."""
    if len(text) > _LONGEST or text.isidentifier() or set(text) & set("\\'\""):
        return None
    try:
        formula = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    names = sorted((n.col_offset, n.id) for n in ast.walk(formula) if isinstance(n, ast.Name))
    terms = [name for _, name in names if name not in _FUNCTIONS]
    return (formula, terms) if terms else None


def _solved(formula: ast.expr, total: int, term: str, sizes: Mapping[str, int]) -> dict[str, int]:
    """The least size of `term` that gives the total, if the formula grows with it."""
    low, high = 0, 2**32
    while low < high:
        middle = (low + high) // 2
        too_small = (_size(formula, {**sizes, term: middle}) or 0) < total
        low, high = (middle + 1, high) if too_small else (low, middle)
    return {term: low} if _size(formula, {**sizes, term: low}) == total else {}


def _size(formula: ast.expr, sizes: Mapping[str, int]) -> int | None:
    with suppress(ArithmeticError, KeyError, TypeError):
        if (size := math.floor(_value(formula, sizes))) >= 0:
            return size
    return None


def _value(part: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    match part:
        case ast.Name(name):
            return Fraction(sizes[name])
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, sizes)
        case ast.BinOp(left, sign, right):
            return Fraction(_OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes)))
        case ast.Call(ast.Name(name), arguments):
            return Fraction(_FUNCTIONS[name](*(_value(each, sizes) for each in arguments)))
    raise TypeError("it is not arithmetic")
