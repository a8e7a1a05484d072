"""Each module here is a suite, with one function: ``measure(effort: Effort) -> list[Table]``.

A module's name is the suite's, and its docstring has the details of the method. To add a suite,
also give it a section in docs/benchmarks.md, with a pair of comments like the others' to mark where
its tables go. `harness.py` has the interleaved race and peak memory, `report.py` the tables and
targets, `workloads.py` the models, and `peers.py` the two packages set up alike.
"""

import importlib
import pkgutil

from benchmarks.harness import Effort
from benchmarks.report import Table

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def measure(name: str, effort: Effort) -> list[Table]:
    return importlib.import_module(f"{__name__}.{name}").measure(effort)
