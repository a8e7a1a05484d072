"""The modules that pickles of release 0.1.0 name, and that have since moved.

Importing one gives a stand-in, which looks each name up in the public package above it. Later
pickles name that package themselves, so this list grows only as the modules of 0.1.0 go.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# By public package: its old modules. A folder that has gone is listed too.
_MOVED = {
    "ortkit": """
        _frozen memory model model.compiling model.graph model.header model.joining model.node
        model.source ops.native_op options.cache options.weights runtime.environment runtime.hooks
        session.control session.description values.opaque
    """,
    "ortkit.analysis": """
        attribution benchmarking comparison contents divergence feed_spec images inspection
        installation interface labels latency optimizing profiling report runtimes saving trial
        tuning
    """,
    "ortkit.compat": """
        descriptions devices functions omitted sparse
    """,
    "ortkit.contrib.text": """
        _ecma _hashing _maps _plain _ragged _re2
    """,
    "ortkit.contrib.tokenizers": """
        basic bert_decoder bpe_decoder wordpiece
    """,
    "ortkit.scoring": """
        reading.options tables
    """,
}
_HOMES = {f"{home}.{old}": home for home, modules in _MOVED.items() for old in modules.split()}
_HOMES["ortkit.capi.generated.enums"] = "ortkit.capi.enums"


class _StandIns:
    """A finder and a loader. It comes last, so it is asked only for what does not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_HOMES[module.__name__])
        module.__dict__["__getattr__"] = lambda name: getattr(home, name)


sys.meta_path.append(_StandIns())
