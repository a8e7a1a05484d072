"""The inputs and outputs of an operator, as its declaration spells them."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ortkit.errors import InputError, OpError
from ortkit.types import Element, elements

ANY = "any"
_VARIABLE = re.compile(r"[A-Z]\d*")
_MOST_VARIANTS = 1024


class Formal(NamedTuple):
    """One declared input or output. Its type is `element`, or else the `variable`'s."""

    element: Element | None
    variable: str = ""
    optional: bool = False
    variadic: bool = False

    @classmethod
    def parse(cls, spelling: Any) -> Formal:
        if not isinstance(spelling, str):
            return cls(_element(spelling))
        name = (
            spelling.removesuffix("...") if spelling.endswith("...") else spelling.removesuffix("?")
        )
        marks = spelling.endswith("?"), spelling.endswith("...")
        generic = name == ANY or _VARIABLE.fullmatch(name)
        return cls(None, name, *marks) if generic else cls(_element(name), "", *marks)

    def __str__(self) -> str:
        name = self.element.name if self.element else self.variable
        return name + "?" * self.optional + "..." * self.variadic


class Signature(NamedTuple):
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    types: Mapping[str, tuple[Element, ...]]
    """What each variable may be. One that is not here may be anything."""

    @classmethod
    def parse(
        cls, inputs: Any, outputs: Any, types: Mapping[str, Sequence[Any]] | None
    ) -> Signature:
        allowed = {
            name: tuple(map(_element, _listed(each))) for name, each in (types or {}).items()
        }
        fed, made = (tuple(map(Formal.parse, _listed(side))) for side in (inputs, outputs))
        signature = cls(fed, made, allowed)
        if not signature.outputs:
            raise OpError("An op needs at least one output.")
        if any(each.variadic for each in (*signature.inputs[:-1], *signature.outputs[:-1])):
            raise OpError("Only the last input, and the last output, can be variadic.")
        bound = {each.variable for each in signature.inputs}
        for name in (*allowed, *(each.variable for each in signature.outputs)):
            if name not in (*bound, "", ANY):
                raise OpError(f"The type variable {name} is not the type of any input.")
        return signature

    def variants(self, available: Sequence[Element], *, overloaded: bool) -> Iterator[Signature]:
        """The signatures to give the engine. It carries a type from one input to one output by
        itself; for anything more it needs one signature for each choice of types."""
        generic_inputs = [each for each in self.inputs if not each.element]
        generic_outputs = [each for each in self.outputs if not each.element]
        carried = [each for each in generic_outputs if each.variable != ANY]
        plain = len(generic_inputs) == len(generic_outputs) == 1 and not any(
            each.optional or each.variadic for each in (*generic_inputs, *generic_outputs)
        )
        if not overloaded and (not carried or plain):
            yield self
            return
        names = sorted({each.variable for each in generic_inputs} - {ANY})
        choices = [[e for e in self.types.get(name, available) if e in available] for name in names]
        if math.prod(map(len, choices)) > _MOST_VARIANTS:
            raise OpError(f"{self} has over {_MOST_VARIANTS} combinations: narrow it with types=.")
        for choice in itertools.product(*choices):
            chosen = dict(zip(names, choice, strict=True))
            inputs, outputs = (
                tuple(
                    each._replace(element=chosen.get(each.variable, each.element)) for each in side
                )
                for side in (self.inputs, self.outputs)
            )
            yield Signature(inputs, outputs, {})

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})"


def formal_at(formals: Sequence[Formal], index: int) -> Formal:
    """The last one stands for all that follow it."""
    return formals[min(index, len(formals) - 1)]


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _element(dtype: Any) -> Element:
    try:
        # In ONNX "float" has 32 bits, and in numpy 64.
        if isinstance(dtype, str) and dtype == "float":
            raise InputError("'float' is ambiguous: write 'float32' or 'float64'.")
        element = elements.element_of(dtype)
    except InputError as error:
        raise OpError(str(error)) from None
    elements.refuse_unusable(element)
    return element
