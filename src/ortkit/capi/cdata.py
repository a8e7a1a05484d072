"""The FFI for this platform, and conversions between Python and C data."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, TypeAlias

from ortkit._base.files import PathLike
from ortkit.errors import Error, InputError, OptionError

if sys.platform == "win32":
    from ortkit.capi.generated.declarations_windows import ffi as _ffi
else:
    from ortkit.capi.generated.declarations_posix import ffi as _ffi

CData: TypeAlias = Any

ffi: Any = _ffi
NULL: CData = ffi.NULL
constant: Callable[[str], int] = ffi.integer_const
"""The value of an enum's member. A load uses it, as the classes of `enums` take 4 ms to make."""
WIDE_PATHS = sys.platform == "win32"


def address(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def encode(text: str) -> bytes:
    """Text for a C string. The engine would silently stop reading at a NUL."""
    if "\0" in text:
        raise InputError(f"{text!r} contains a NUL character, which the C API cannot take here.")
    return text.encode("utf-8", "surrogateescape")


def decode(pointer: CData) -> str:
    """The engine passes any bytes through names and messages, so decoding is never strict."""
    return ffi.string(pointer).decode("utf-8", "surrogateescape") if pointer else ""


def c_path(path: PathLike, *, wide: bool = WIDE_PATHS) -> CData:
    """An `ORTCHAR_T` string: wide on Windows, the file system's bytes elsewhere."""
    text = os.fsdecode(path)
    if "\0" in text:
        raise InputError(f"The path {text!r} contains a NUL character.")
    return ffi.new("wchar_t[]", text) if wide else ffi.new("char[]", os.fsencode(text))


def c_strings(texts: Iterable[str]) -> list[CData]:
    """cffi passes a list as a `char**`, and the list keeps its strings alive for the call."""
    return [ffi.new("char[]", encode(text)) for text in texts]


def c_pairs(entries: Mapping[str, str]) -> tuple[list[CData], list[CData], int]:
    """The keys, values and count that the C API takes for a dictionary."""
    return c_strings(entries), c_strings(entries.values()), len(entries)


def read_pairs(api: Any, pairs: CData) -> dict[str, str]:
    """A copy of a borrowed `OrtKeyValuePairs`."""
    keys, values, count = api.checked.GetKeyValuePairs(pairs) if pairs else ((), (), 0)
    return {decode(keys[index]): decode(values[index]) for index in range(count)}


def address_of(thing: Any, name: str, error: type[Error] = OptionError) -> int:
    """Of a ctypes or cffi function or pointer, a Numba cfunc, or a plain address."""
    if isinstance(thing, ffi.CData):
        number: Any = address(thing)
    elif isinstance(thing, ctypes._CFuncPtr | ctypes._Pointer | ctypes.c_void_p):  # type: ignore[attr-defined]
        number = ctypes.cast(thing, ctypes.c_void_p).value or 0
    else:
        number = getattr(thing, "address", thing)
    if isinstance(number, bool) or not isinstance(number, Integral) or not 0 < int(number) < 2**64:
        raise error(f"{name} must be a pointer or an address; got {thing!r}.")
    return int(number)


def data_pointer(array: Any) -> CData:
    """The address of a numpy array's first item."""
    return ffi.cast("void*", array.__array_interface__["data"][0])
