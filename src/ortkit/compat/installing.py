"""Have `import onnxruntime` give `ortkit.compat`. Nothing is written to disk."""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_OFFICIAL, _OURS = "onnxruntime", "ortkit.compat"
_STAND_INS = {
    "": "",
    ".capi": ".capi",
    ".capi._pybind_state": ".capi.onnxruntime_pybind11_state",
    ".capi.build_and_package_info": ".capi.build_and_package_info",
    ".capi.onnxruntime_inference_collection": ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state": ".capi.onnxruntime_pybind11_state",
}


class _Importer:
    """Makes modules of its own, so that the official subpackages never land in ortkit's."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_OFFICIAL) or (rest := name[len(_OFFICIAL) :]) not in _STAND_INS:
            return None
        ours = importlib.import_module(_OURS + _STAND_INS[rest])
        spec = ModuleSpec(name, self, origin=ours.__file__, loader_state=ours)  # type: ignore[arg-type]
        spec.has_location = True
        if hasattr(ours, "__path__"):
            spec.submodule_search_locations = []
        # The official folder, if there is one, serves `quantization`, `tools` and the like.
        if name == _OFFICIAL and (official := PathFinder.find_spec(name)) and official.origin:
            spec.origin = official.origin
            spec.submodule_search_locations = official.submodule_search_locations
        if rest == ".capi" and (official := PathFinder.find_spec(name, path)):
            spec.submodule_search_locations = official.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        ours = module.__spec__.loader_state
        vars(module).update(
            {
                name: value
                for name, value in vars(ours).items()
                if not name.startswith("_") and not isinstance(value, ModuleType)
            },
            __doc__=ours.__doc__,
            __getattr__=functools.partial(_forward, module.__name__, ours),
        )


def _forward(official_name: str, ours: ModuleType, name: str) -> object:
    if f"{official_name}.{name}".removeprefix(_OFFICIAL) in _STAND_INS:
        return importlib.import_module(f"{official_name}.{name}")
    return getattr(ours, name)


IMPORTER = _Importer()


def install() -> None:
    """From now on `import onnxruntime` gives this package, in this process and its forks."""
    present = sys.modules.get(_OFFICIAL)
    if present is not None and getattr(present, "__loader__", None) is not IMPORTER:
        raise RuntimeError(
            "The official onnxruntime package is already imported, so ortkit.compat cannot take "
            "its place. Call install() before anything imports it, or start the program with "
            "`python -m ortkit.compat`."
        )
    if IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, IMPORTER)
