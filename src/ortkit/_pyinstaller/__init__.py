"""What PyInstaller cannot find by reading imports. An entry point leads it to the hooks here.

The frozen program carries the library that ortkit finds in the environment, with the provider
libraries beside it.
"""

import importlib.util
import re
from pathlib import Path

from ortkit.capi.search import default_places

_PACKAGE = Path(__file__).parents[1]
_BUNDLE = "ortkit/_bundled"
_BINARY = re.compile(r".+\.(?:dll|dylib|so(?:\.\d+)*)")

# These would bring onnx, pyarrow or typer into every program. They come when it imports them.
_ON_REQUEST = {"__main__", "_pyinstaller", "analysis", "cli", "contrib", "rewrite", "scoring"}


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]


def modules() -> list[str]:
    """Those that a program may reach with no import statement."""
    paths = (file.relative_to(_PACKAGE).with_suffix("").parts for file in _PACKAGE.rglob("*.py"))
    return sorted(
        ".".join(["ortkit", *parts]).removesuffix(".__init__")
        for parts in paths
        if parts[0] not in _ON_REQUEST and "_startup" not in parts
    )


def installed(*names: str) -> list[str]:
    """Those of these modules of extras that are there to be frozen."""
    return [name for name in names if importlib.util.find_spec(name.partition(".")[0])]


def libraries() -> list[tuple[str, str]]:
    """The library that the search finds here, and its providers, to be the program's bundle."""
    for place in default_places():
        for library in place.libraries:
            has_own_folder = place.origin in ("installed package", "bundled")
            return [
                (str(file), _BUNDLE)
                for file in library.path.parent.glob("*" if has_own_folder else "*onnxruntime*")
                if _BINARY.fullmatch(file.name) and "pybind" not in file.name
            ]
    return []


def notices() -> list[tuple[str, str]]:
    files = _PACKAGE.glob("_bundled/*")
    return [(str(file), _BUNDLE) for file in files if not _BINARY.fullmatch(file.name)]
