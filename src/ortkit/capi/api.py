"""One library's function tables, gated by version.

A table has no end marker, and every version gets the same pointer, so each slot is gated by the
version that added it and never by a NULL test. The version is asked for once, as the lower of the
library's and ortkit's, because each refused request prints to stderr.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from ortkit._base.wording import suggestion
from ortkit.capi import cdata
from ortkit.capi.cdata import CData, ffi
from ortkit.capi.generated.slots import GETTERS, TABLES
from ortkit.capi.messages import plain_message
from ortkit.errors import Error, UnsupportedError, class_for_status

# Function names are unique across the tables.
_FUNCTIONS = {
    name: (table, since) for table, slots in TABLES.items() for name, (_, since) in slots.items()
}


class _MissingFunctionError(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr(api, name)` asks whether the library has it."""


class Api:
    """Every function of the C API, as an attribute with its C name. Nothing here prevents a crash.

    `api.Name` is the bare cffi function: pass the status that it returns to `check`. A function
    that is newer than the library raises `UnsupportedError`, and `hasattr` tells beforehand. Get an
    Api from `Runtime.api` or `load_api`, and never pass one library's objects to another.

    A library has one Env, and the first to create it decides its logger and thread pools.
    """

    ffi = ffi
    """The cffi `FFI` that knows the API's types, for `ffi.new` and `ffi.string`."""
    path = staticmethod(cdata.c_path)
    """Turns a path into an `ORTCHAR_T` string, which is wide on Windows."""

    def __init__(self, table: CData, version: int, release: str, library_path: Path) -> None:
        self.table = table
        """The pointer to the `OrtApi` table."""
        self.version = version
        """The version of the C API in use: the newest that both the library and ortkit know."""
        self.release = release
        """The library's own version, such as "1.20.1"."""
        self.library_path = library_path
        """The library's file."""
        self.checked: Any = _Checked(self)
        """`api.checked.Name(...)` calls a function and raises its status. It allocates and returns
        the trailing out-parameters that the call leaves off."""

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTIONS:
            hint = "" if name.startswith("_") else suggestion(name, _FUNCTIONS)
            raise AttributeError(f"The C API has no function {name!r}.{hint}")
        table_name, since = _FUNCTIONS[name]
        # A table has no end marker: past its end lies unrelated data, not NULL.
        if since > self.version:
            raise _MissingFunctionError(self._too_old(name, since))
        table = self.table if table_name == "OrtApi" else getattr(self, GETTERS[table_name])()
        if not table:
            raise _MissingFunctionError(f"{name} is not in this build: {self._describe()}.")
        function = self.__dict__[name] = getattr(table, name)
        return function

    def __dir__(self) -> list[str]:
        available = (name for name, (_, since) in _FUNCTIONS.items() if since <= self.version)
        return sorted({*super().__dir__(), *available})

    def __repr__(self) -> str:
        return f"<ortkit.capi.Api {self.version}: {self._describe()}>"

    def require(self, since: int, feature: str) -> None:
        """Raise `UnsupportedError` unless the library has API version `since`."""
        if since > self.version:
            raise UnsupportedError(self._too_old(feature, since))

    def check(self, status: CData | int) -> None:
        """Release an `OrtStatus`, given as a pointer or an address, and raise it."""
        if status:
            raise self.error(status)

    def address(self, name: str) -> int:
        """A function's address for compiled code; 0 if this library lacks it."""
        return cdata.address(getattr(self, name, cdata.NULL))

    def releaser(self, pointer: CData) -> Callable[[CData], None]:
        """The `Release…` function for a pointer's type."""
        kind = ffi.typeof(pointer).item.cname.removeprefix("struct ").removeprefix("Ort")
        release: Callable[[CData], None] = getattr(self, "Release" + kind.removesuffix("V2"))
        return release

    def owning(self, pointer: CData) -> AbstractContextManager[CData]:
        """Release an object at the end of a `with` block."""
        # cffi does it without running Python code, so Ctrl-C can neither skip it nor be lost in it.
        return ffi.gc(pointer, self.releaser(pointer)) if pointer else nullcontext(pointer)

    def error(self, status: CData | int) -> Error:
        """Release a status that is not NULL, and return the exception for it."""
        with self.owning(ffi.cast("OrtStatus*", status)) as status:
            code, detail = self.GetErrorCode(status), cdata.decode(self.GetErrorMessage(status))
        error = class_for_status(code)(plain_message(detail))
        error.code, error.detail = code, detail
        return error

    def _describe(self) -> str:
        return f"ONNX Runtime {self.release} at {self.library_path}"

    def _too_old(self, feature: str, since: int) -> str:
        return f"{feature} needs ONNX Runtime 1.{since} or later; this is {self._describe()}."


class _Checked:
    def __init__(self, api: Api) -> None:
        self._api = api

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function, check = getattr(self._api, name), self._api.check
        signature = ffi.typeof(function)
        parameters, returns_status = signature.args, signature.result is ffi.typeof("OrtStatus*")

        def call(*arguments: object) -> Any:
            outs = [ffi.new(parameter) for parameter in parameters[len(arguments) :]]
            result = function(*arguments, *outs)
            if returns_status:
                check(result)
            if len(outs) == 1:
                return outs[0][0]
            return tuple(out[0] for out in outs) if outs else None

        self.__dict__[name] = call
        return call
