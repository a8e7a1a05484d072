"""Ops for a load that is made only to see whether it fails."""

from collections.abc import Iterable

from ortkit.ops.declaration import NativeOp, Op


def stand_ins(ops: Iterable[Op | NativeOp]) -> list[Op | NativeOp]:
    """The same declarations, without the user's classes and shape functions: a load calls those."""
    return [_StandIn(each) if isinstance(each, Op) else each for each in ops]


class _StandIn(Op):
    def __init__(self, original: Op) -> None:
        settings = original._settings | {"name": original.name, "shapes": None}
        kernel = _StandIn(original._inner) if original._inner else lambda *inputs: None
        super().__init__(kernel, original.domain, settings)
        self._original = original

    @property
    def _attribute_names(self) -> set[str]:
        return self._original._attribute_names
