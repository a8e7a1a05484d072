"""What a Windows library says of itself, and why one does not load. Import it on Windows only."""

import ctypes
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ortkit._base.files import mapped

assert sys.platform == "win32"

OPEN_FLAGS = 0x1100
"""LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR and _DEFAULT_DIRS: not the current directory."""

_DEFAULT_DIRS = 0x1000
_MODULE_NOT_FOUND, _FUNCTION_NOT_FOUND, _NOT_A_PROGRAM, _START_FAILED = 126, 127, 193, 1114
_VISUAL_CPP = "Install the latest Microsoft Visual C++ Redistributable."


def version(path: Path) -> str | None:
    """From its version resource. Many releases have a date in place of the third number."""
    reader = ctypes.WinDLL("version")
    block = ctypes.create_string_buffer(reader.GetFileVersionInfoSizeW(str(path), None))
    if not block or not reader.GetFileVersionInfoW(str(path), 0, len(block), block):
        return None
    text = block.raw.decode("utf-16-le", "replace")
    found = re.search(r"ProductVersion\0+(\d+\.\d+(\.\d\d?\b)?)", text)
    return found[1] if found else None


def load_directml_beside(path: Path) -> None:
    """Before 1.21 the engine asks for it by name alone, and would get the system's older copy."""
    if (directml := path.with_name("DirectML.dll")).is_file():
        with suppress(OSError):  # the provider reports that, if it is ever used
            ctypes.WinDLL(str(directml), winmode=OPEN_FLAGS)


def explain(path: Path, code: int) -> str:
    """Why Windows refused to load it with this error code, without a final full stop."""
    if code == _MODULE_NOT_FOUND and (absent := _absent_imports(path)):
        reason = f"it needs {', '.join(absent)}, which Windows cannot find or load."
        if any(name.lower().startswith(("msvcp", "vcruntime")) for name in absent):
            reason += f" {_VISUAL_CPP}"
    elif code == _NOT_A_PROGRAM:
        reason = "it is damaged, or is built for another processor than this Python"
    else:
        reason = f"{ctypes.FormatError(code).rstrip('. ')} (error {code})."
        if code in (_FUNCTION_NOT_FOUND, _START_FAILED):
            reason += f" The C++ runtime in this process may be too old. {_VISUAL_CPP}"
    return reason.removesuffix(".")


def _absent_imports(path: Path) -> list[str]:
    absent = []
    with suppress(struct.error, ValueError):  # a damaged file
        for name in list(_imports(path)):
            beside = path.with_name(name)
            found, flags = (str(beside), OPEN_FLAGS) if beside.exists() else (name, _DEFAULT_DIRS)
            try:
                ctypes.WinDLL(found, winmode=flags)
            except OSError:
                absent.append(name)
    return absent


def _imports(path: Path) -> Iterator[str]:
    """The libraries in the import table of a 64-bit PE file."""
    with mapped(path) as data:
        (header,) = struct.unpack_from("<I", data, 60)
        count, optional_size = struct.unpack_from("<6xH12xH", data, header)
        first = header + 24 + optional_size
        sections = [struct.unpack_from("<12x3I", data, first + 40 * n) for n in range(count)]

        def follow(at: int) -> int:
            """The place in the file of the address that is stored at this place, or 0 for 0."""
            (address,) = struct.unpack_from("<I", data, at)
            inside = (raw + address - a for a, size, raw in sections if a <= address < a + size)
            return int(next(inside, 0))

        entry = follow(header + 24 + 120)
        while entry and (name := follow(entry + 12)):
            yield data[name : data.find(b"\0", name)].decode("ascii")
            entry += 20
