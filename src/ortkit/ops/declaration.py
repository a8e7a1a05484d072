"""`op` and `Op`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ortkit.errors import OpError
from ortkit.ops.parameters import Parameters, read_parameters
from ortkit.ops.signature import Signature


class Op:
    """A function or class declared as an operator. Calling it calls that function or class."""

    def __init__(self, kernel: Any, domain: str, settings: Mapping[str, Any]) -> None:
        # Declarations stack: each adds an overload, or another name or domain.
        self._inner = kernel if isinstance(kernel, Op) else None
        self._kernel: Any = kernel._kernel if isinstance(kernel, Op) else kernel
        self._settings = dict(settings)
        if not callable(self._kernel):
            raise OpError(f"An op is a function or a class; got {kernel!r}.")
        functools.update_wrapper(self, self._kernel, updated=())
        self._domain = domain
        self._name: str = settings["name"] or getattr(kernel, "__name__", "")
        try:
            check_names(domain, self._name)
            self._signature = Signature.parse(*map(settings.get, ("inputs", "outputs", "types")))
            self._opsets = _opset_range(settings["opsets"])
            self._read_kernel()
        except OpError as error:
            raise OpError(f"The op {self._name!r}: {error}") from error.__cause__

    def _read_kernel(self) -> None:
        self._constructor: Parameters | None = None
        compute = self._kernel
        if isinstance(compute, type):
            if not any("__call__" in vars(base) for base in compute.__mro__):
                raise OpError("its class needs a __call__ method.")
            self._constructor = read_parameters(compute, constructor=True)
            compute = compute.__call__.__get__(self)  # bound, so that `self` is not an input
        self._parameters = read_parameters(compute)
        inputs = self._signature.inputs
        try:
            inspect.signature(compute).bind_partial(*inputs)
        except TypeError:
            raise OpError(f"it declares {len(inputs)} inputs, but takes fewer.") from None
        except ValueError:
            pass

    @property
    def domain(self) -> str:
        return self._domain

    @property
    def name(self) -> str:
        return self._name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._kernel(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        """A method becomes an op of its instance."""
        if instance is None or not inspect.isfunction(self._kernel):
            return self
        kernel = self._inner or self._kernel
        return Op(kernel.__get__(instance, owner), self._domain, self._settings)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._kernel)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[Any, ...]:
        return (self._kernel,)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken its function's; else as the declaration of that function."""
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return _declared, (self._inner or self._kernel, self._domain, self._settings)

    def __repr__(self) -> str:
        return f"<ortkit.Op {self._domain}:{self._name}{self._signature}>"


def op(
    domain: str,
    *,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    name: str | None = None,
    types: Mapping[str, Sequence[Any]] | None = None,
    opsets: tuple[int, int | None] = (1, None),
    shapes: Callable[..., Any] | None = None,
    replaceable: bool = False,
) -> Callable[[Callable[..., Any]], Op]:
    """Declare a function, or a class whose instances are callable, as an operator.

    A type is an element type's name, a variable ("T", narrowed by `types`) or "any". A trailing
    "?" makes it optional, and "..." variadic. `opsets` are the first and last versions of the
    domain that it serves. `shapes` infers the outputs' shapes from the inputs'. A `replaceable`
    op gives way to any other of its name.
    """
    settings = {
        "inputs": inputs,
        "outputs": outputs,
        "name": name,
        "types": types,
        "opsets": opsets,
        "shapes": shapes,
        "replaceable": replaceable,
    }
    return lambda kernel: Op(kernel, domain, settings)


def _declared(kernel: Any, domain: str, settings: dict[str, Any]) -> Op:
    """Pickles name this function."""
    return op(domain, **settings)(kernel)


def check_names(domain: object, name: object) -> None:
    if not all(isinstance(each, str) and "\0" not in each for each in (domain, name)) or not name:
        raise OpError(f"it needs a domain and a name; got {domain!r} and {name!r}.")


def _opset_range(opsets: Any) -> range:
    try:
        first, last = opsets
        versions = range(first, 2**31 if last is None else last + 1)
    except (TypeError, ValueError):
        versions = range(0)
    if not versions or versions.start < 1 or versions.stop > 2**31:
        raise OpError(f"opsets must be (first, last) or (first, None), from 1 up; got {opsets!r}.")
    return versions
