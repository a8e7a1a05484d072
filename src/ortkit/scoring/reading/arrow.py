"""pyarrow, or an error that names the extra."""

from typing import Any, TypeAlias

from ortkit._base.wording import import_extra

__all__ = ["Array", "DataType", "Table", "load", "pa", "pc"]

# pyarrow has no type annotations.
Array: TypeAlias = Any
DataType: TypeAlias = Any
Table: TypeAlias = Any


def load(module: str) -> Any:
    return import_extra(module, extra="score", purpose="Reading data")


pa = load("pyarrow")
pc = load("pyarrow.compute")
