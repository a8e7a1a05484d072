"""Each module here is a suite, with one function: ``measure(effort: Effort) -> list[Table]``."""

import importlib
import pkgutil

from benchmarks.harness import Effort
from benchmarks.report import Table

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def measure(name: str, effort: Effort) -> list[Table]:
    return importlib.import_module(f"{__name__}.{name}").measure(effort)
