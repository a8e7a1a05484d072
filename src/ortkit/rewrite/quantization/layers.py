"""What each kind of layer gives to the search."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ortkit.rewrite.editing import Editor
from ortkit.rewrite.quantization.observing import Watch
from ortkit.rewrite.workshop import Workshop

FEWEST_WEIGHTS = 1024
"""A smaller layer saves less than its added nodes cost."""
UNREACHED = "no sample reaches it"


@dataclass(frozen=True)
class Layer:
    """Nodes that are converted together, or not at all."""

    keys: tuple[str, ...]
    error: float
    """An estimate of the relative error of its own output."""
    weights: int
    work: float
    """Multiplications, over all the samples that calibrated it."""


class Recipe(ABC):
    """One kind of layer, in one model."""

    def __init__(self, workshop: Workshop) -> None:
        self.workshop = workshop
        self.watches: list[Watch] = []
        """The values that it must see on the samples, before `plan`."""
        self.refused: dict[str, str] = {}
        """For the key of each node that it will not convert: why."""

    def nodes(self, *ops: str) -> Iterator[ir.Node]:
        nodes = self.workshop.model.graph.all_nodes()
        return (node for node in nodes if node.op_type in ops and not node.domain)

    @abstractmethod
    def plan(self) -> Iterator[Layer]:
        """Convert each layer's weights, and store them."""

    @abstractmethod
    def apply(self, editor: Editor, chosen: Collection[str]) -> None:
        """Replace those of its nodes whose keys are chosen."""
