"""Python runs this as it starts, under `python -m ortkit.compat`, and so do its child processes.

ortkit is imported only by those that go on to import `onnxruntime`.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec


class _OnFirstImport:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # A child may be another environment's Python, which has no ortkit.
        if name != "onnxruntime" or not find_spec("ortkit"):
            return None
        from ortkit.compat import installing

        installing.install()
        return installing.IMPORTER.find_spec(name)


def _run_the_hidden_one() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _OnFirstImport())
    _run_the_hidden_one()
