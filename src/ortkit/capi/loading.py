"""Open a library and agree on an API version with it."""

import os
import re
import struct
import sys
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path

from ortkit._base.files import PathLike, absolute
from ortkit.capi import search
from ortkit.capi.api import Api
from ortkit.capi.cdata import address, decode, ffi
from ortkit.capi.generated.slots import API_VERSION
from ortkit.capi.search import Library, Place
from ortkit.errors import LibraryError, OptionError

# A function was once inserted in the middle of the table; from here on the order is known to hold.
OLDEST_API = 10

_TELEMETRY_OPT_OUT = "ORT_DISABLE_TELEMETRY"
_VERSION = re.compile(r"\d+\.\d+(\.\d+)?")
if sys.platform == "win32":
    from ortkit.capi import dll

    _OPEN_FLAGS = dll.OPEN_FLAGS
else:
    # Without NODELETE, cffi would unmap the library at exit, under any thread that is still in it.
    _OPEN_FLAGS = ffi.RTLD_NOW | ffi.RTLD_LOCAL | ffi.RTLD_NODELETE

# By the address of each library's entry table, so that two paths to one file give one Api. The
# cffi object is held for ever: unloading a library under its live objects would crash.
_loaded: dict[int, tuple[Api, object]] = {}
_telemetry_chosen = threading.Event()


def load_api(library: PathLike | None = None) -> Api:
    """The C API of a library, found as `ortkit.load_runtime` finds it. No Env is created."""
    return find_and_open(library)[0]


def allow_telemetry() -> None:
    """Leave the opt-out unset from now on. It latches, so it cannot be taken back."""
    if os.environ.get(_TELEMETRY_OPT_OUT, "").lower() in ("1", "true", "yes", "on", "y"):
        raise OptionError(
            f"telemetry=True cannot apply: {_TELEMETRY_OPT_OUT} is set, by the environment or by "
            "an earlier load. Unset it, and opt in with the first load_runtime() of the process."
        )
    _telemetry_chosen.set()


def find_and_open(library: PathLike | None) -> tuple[Api, str]:
    """Return the API, and how its library was found."""
    if library is not None:
        return _open_chosen(library, "argument")
    if chosen := os.environ.get(search.ENVIRONMENT_VARIABLE):
        return _open_chosen(chosen, search.ENVIRONMENT_VARIABLE)
    advice = f"Install the onnxruntime package, or set {search.ENVIRONMENT_VARIABLE} to a library."
    return _open_first(search.default_places(), "No ONNX Runtime library was found", advice)


def _open_chosen(choice: PathLike, origin: str) -> tuple[Api, str]:
    """An explicit choice never falls back to another library."""
    if isinstance(choice, str) and _VERSION.fullmatch(choice):
        return _open_version(choice)
    path = absolute(choice)
    if path.is_dir():
        inside = search.libraries_in(path, origin)
        if not inside:
            raise LibraryError(f"The folder {path} ({origin}) holds no ONNX Runtime library.")
        path = inside[0].path
    if not path.exists():
        raise LibraryError(f"The library {path} ({origin}) does not exist.")
    return _open(path), origin


def _open_version(version: str) -> tuple[Api, str]:
    wanted = search.version_key(version)

    def matching(place: Place) -> Place:
        fits = [x for x in place.libraries if search.version_key(x[2])[: len(wanted)] == wanted]
        others = ", ".join(dict.fromkeys(x.version or "unnumbered" for x in place.libraries))
        return Place(place.origin, place.where + (f" (has {others})" if others else ""), fits)

    known = [Library(api.library_path, "loaded", api.release) for api, _ in _loaded.values()]
    known += [x for x in search.find_libraries() if x.origin == search.ENVIRONMENT_VARIABLE]
    places = [Place("loaded", "this process", known), search.managed_place()]
    return _open_first(
        map(matching, [*places, *search.default_places()]),
        f"ONNX Runtime {version} was not found",
        f"Run `ortkit runtimes install {version}`, or pass the library's path.",
    )


def _open_first(places: Iterable[Place], failure: str, advice: str) -> tuple[Api, str]:
    tried, skipped = [], []
    for place in places:
        for library in place.libraries:
            try:
                api = _open(library.path)
            except LibraryError as error:
                tried.append(f"{library.origin}: {error}")
                skipped.append(str(error))
                continue
            if skipped:  # perhaps the one library with the provider that the user wants
                message = " ".join([*skipped, f"Using {library.path} ({library.origin}) instead."])
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            return api, library.origin
        if not place.libraries:
            tried.append(f"{place.origin}: {place.where}")
    raise LibraryError("\n  ".join([f"{failure}. Tried:", *tried]) + f"\n{advice}")


def _open(path: Path) -> Api:
    if not _telemetry_chosen.is_set():
        # Official builds read this as they start, and upload usage data without it.
        os.environ[_TELEMETRY_OPT_OUT] = "1"
    try:
        _refuse_truncated_elf(path)
        library = ffi.dlopen(str(path), _OPEN_FLAGS)
    except OSError as error:
        raise LibraryError(_explain_failed_open(path, error)) from None
    try:
        base = library.OrtGetApiBase()
    except (AttributeError, ffi.error):
        raise LibraryError(f"{path} is not ONNX Runtime: it has no OrtGetApiBase.") from None
    if address(base) not in _loaded:
        if sys.platform == "win32":
            dll.load_directml_beside(path)
        _loaded.setdefault(address(base), (_negotiate(base, path), library))
    return _loaded[address(base)][0]


def _negotiate(base: object, path: Path) -> Api:
    """Ask once: each refused version prints to stderr. The minor number is the newest API."""
    entry = ffi.cast("OrtApiBase*", base)
    release = decode(entry.GetVersionString())
    major, minor, *_ = (*search.version_key(release), 0, 0)
    version = min(minor, API_VERSION)
    table = entry.GetApi(version) if major == 1 and version >= OLDEST_API else None
    if not table:
        raise LibraryError(
            f"{path} is ONNX Runtime {release}; ortkit needs 1.{OLDEST_API} or a later 1.x."
        )
    return Api(table, version, release, path)


def _refuse_truncated_elf(path: Path) -> None:
    """The loader maps a half-downloaded file without looking, and dies of SIGBUS."""
    with path.open("rb") as file:
        header = file.read(64)
    if len(header) == 64 and header.startswith(b"\x7fELF\x02\x01"):
        (section_table,) = struct.unpack_from("<Q", header, 40)
        if section_table > path.stat().st_size:
            raise OSError("the file is truncated")


def _explain_failed_open(path: Path, error: OSError) -> str:
    reason = str(error).removeprefix(f"cannot load library '{path}': ").removeprefix(f"{path}: ")
    if sys.platform == "win32" and (code := re.fullmatch(r".*error 0x(\w+)", reason)):
        reason = dll.explain(path, int(code[1], 16))
    message = f"{path} cannot be loaded as an ONNX Runtime library: {reason}."
    if "CXXABI" in reason or "GLIBCXX" in reason:
        message += (
            " It needs a newer libstdc++ than the one this process has loaded, often through"
            " numpy. Use the Python of the library's own environment, or put that environment's"
            " lib folder on LD_LIBRARY_PATH."
        )
    return message
