"""Declaring an operator: `op` and `Op` for Python, `NativeOp` for machine code."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, Self, overload

from ortkit._base.pickles import public
from ortkit.capi.cdata import address_of, decode, ffi
from ortkit.errors import OpError, OptionError
from ortkit.ops.attributes import Parameters, read_parameters
from ortkit.ops.signature import Signature

if TYPE_CHECKING:  # with defaults, so that a bare `Op` is a whole annotation
    from typing_extensions import ParamSpec, TypeVar

    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any)
    Rest = ParamSpec("Rest")
else:
    from typing import ParamSpec, TypeVar

    P, R, Rest = ParamSpec("P"), TypeVar("R"), ParamSpec("Rest")

MOST_PORTS = 64
"""kernel_native.c keeps a native kernel's arguments on the stack."""


@public
class Op(Generic[P, R]):
    """A function or class that `op` declared as an operator. Calling it calls that function or
    class."""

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
            _check_names(domain, self._name)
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
        """The domain of the nodes that it serves."""
        return self._domain

    @property
    def name(self) -> str:
        """The operator name of the nodes that it serves."""
        return self._name

    @property
    def _cacheable(self) -> bool:
        """Whether its `repr` says all that it does to the optimised graph."""
        return not self._settings["shapes"]

    @property
    def _attribute_names(self) -> set[str]:
        """Those that its kernel, its constructor or its shape function takes."""
        readers = [self._parameters, self._constructor]
        if self._settings["shapes"]:
            with suppress(OpError):  # raised again if the engine calls the function
                readers.append(read_parameters(self._settings["shapes"]))
        return {each.name for reader in readers if reader for each in reader.attributes}

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        result: R = self._kernel(*arguments, **keywords)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: Op[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Op[Rest, R]: ...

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


@public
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
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Declare a function, or a class whose instances are callable, as an operator of `domain`.

    Give the result to a session as `ops=[...]`. The function's positional parameters are the node's
    inputs, and its keyword-only ones the node's attributes.

    - `inputs` and `outputs` list a type for each: an element type's name, a variable such as "T",
      or "any". A trailing "?" makes it optional, and "..." variadic.
    - `name` is the operator's name in the model; by default, the function's.
    - `types` narrows a variable, as in `{"T": ["float32", "int64"]}`.
    - `opsets` are the first and last versions of the domain that it serves.
    - `shapes` is a function from the inputs' shapes to the outputs', which helps the optimiser.
    - A `replaceable` op gives way to any other of its name.

    Variadic types and tensor attributes need ONNX Runtime 1.14. Overloads, a variable on several
    inputs and "any" outputs need 1.16. `shapes` needs 1.17, as do `opsets` in an ORT-format model.
    An attribute that is a list of strings needs 1.25.

    Inputs and results:

    - Inputs are read-only tensors, and safe to keep. A large one that the caller fed is a view of
      the caller's array. A skipped one is the parameter's default, or None.
    - Return one value, or a tuple. Each is converted as a session's input is, and is safe to keep.
      A wrong count or type, or None, raises `OpError`. From the second call on, a large new array
      is not copied if the op keeps no view of it, declares its type and takes no context.
    - The model must declare the type of an "any" output, which goes last beside a generic input. A
      variadic type goes last too. A variable on several inputs or outputs covers the types up to
      bfloat16; give newer ones an overload.
    - Ops of one name with other input types are overloads, and need equally many inputs and
      outputs. Declarations stack, to give one function several.

    An attribute, of the function or of a class's constructor, is annotated `int`, `bool`, `float`,
    `str`, `bytes`, a list or tuple of one of them, or `np.ndarray`, with or without `| None`.
    Otherwise its default gives the type. One that is missing with no default, or of another type,
    fails the load. One that only the node has gives a `UserWarning`, except in the ORT format. The
    engine cuts each item of a list of strings at its first NUL.

    `shapes` gets a tuple of sizes, names and Nones for each input (None for a skipped one), and the
    attributes but tensors. It returns a shape or None for each output, which the engine trusts. It
    is not called for a scalar input or one of unknown rank, nor, before ONNX Runtime 1.26, if any
    node of the op has an empty name for an input.

    A session with ops forks, and pickles if they can be imported. It runs its nodes one at a time
    on the caller's thread, even with `parallel`, so an op may run any session. WebGPU and XNNPACK
    serve one run at a time: there an op that runs its own session gets `UnsupportedError`, and on
    WebGPU it must not wait for another thread that uses the device, as `map` does. Without the
    compiled extension, a daemon thread's op that wakes as Python exits can abort the process.

    ONNX Runtime 1.10 aborts if a result's shape differs from that of a bound output, or of a
    declared output of If or Scan. It also warns, harmlessly, of names such as `Scale`.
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

    def declare(kernel: Any) -> Any:
        return Op(kernel, domain, settings)

    return declare


@public
def _declared(kernel: Any, domain: str, settings: dict[str, Any]) -> Op:
    """An op from its pickle. A method comes back from one with its declarations already on it."""
    found = kernel
    while isinstance(found, Op):
        if (found._domain, found._settings) == (domain, settings):
            return found
        found = found._inner
    return op(domain, **settings)(kernel)


def _check_names(domain: object, name: object) -> None:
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


@public
class NativeOp:
    """An operator in machine code, from the address of an `OrtCustomOp` that you filled in.

    `owner` is kept alive with it. `from_kernel` is the simpler way to make one.

    It does not pickle, and a fault in native code ends the process.
    """

    _cacheable = False

    def __init__(self, domain: str, pointer: Any, *, owner: object = None) -> None:
        self._struct = ffi.cast("OrtCustomOp*", address_of(pointer, "An op", OpError))
        self._domain, self._name = domain, decode(self._struct.GetName(self._struct))
        self._owner = (pointer, owner)
        self._signature: Signature | None = None
        self._function = 0
        self._like: tuple[int, ...] = ()
        _check_names(domain, self._name)

    @classmethod
    def from_kernel(
        cls,
        domain: str,
        name: str,
        kernel: Any,
        *,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        like: Sequence[int] | None = None,
    ) -> Self:
        """Make an op that calls `int kernel(void **data, int64_t **shapes)` without the GIL.

        `kernel` is a Numba cfunc, a ctypes or cffi function, or an address. Both arrays list the
        inputs and then the outputs; a shape is {item count, rank, sizes...}. Each output has the
        shape of the input that `like` gives for it: by default, the first. The kernel returns 0, or
        anything else for a failure. It needs ONNX Runtime 1.16.
        """
        _check_names(domain, name)
        made, signature = cls.__new__(cls), Signature.parse(inputs, outputs, None)
        formals = (*signature.inputs, *signature.outputs)
        if len(formals) > MOST_PORTS or not all(
            each.element and each.element.bits >= 8 and not (each.optional or each.variadic)
            for each in formals
        ):
            raise OpError(f"A native kernel takes up to {MOST_PORTS} plain numeric tensors.")
        made._like = (0,) * len(signature.outputs) if like is None else tuple(like)
        known = range(len(signature.inputs))
        if len(made._like) != len(signature.outputs) or not all(i in known for i in made._like):
            raise OpError("like must give, for each output, the index of an input.")
        made._domain, made._name, made._signature = domain, name, signature
        made._function, made._owner = address_of(kernel, "A kernel", OpError), (kernel, None)
        return made

    @property
    def domain(self) -> str:
        """The domain of the nodes that it serves."""
        return self._domain

    @property
    def name(self) -> str:
        """The operator name of the nodes that it serves."""
        return self._name

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} is an address in this process. Use op_libraries to pickle.")

    def __repr__(self) -> str:
        return f"<ortkit.NativeOp {self._domain}:{self._name}>"


def flattened(name: str, given: Any) -> tuple[Op | NativeOp, ...]:
    """The `ops` option: ops, or collections of them such as `ortkit.contrib.OPS`."""
    if isinstance(given, Op | NativeOp):
        return (given,)
    if not isinstance(given, Iterable | None) or isinstance(given, str | bytes):
        raise OptionError(f"{name} takes what @ortkit.op declares, and NativeOp; got {given!r}.")
    return tuple(dict.fromkeys(each for item in given or () for each in flattened(name, item)))
