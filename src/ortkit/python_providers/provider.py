"""`PythonProvider`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from ortkit._base.pickles import public
from ortkit.python_providers.parts import ProviderGraph, ProviderNode


@public
class PythonProvider:
    """An execution provider of your own: subclass it, and put an instance in `providers`.

    Both methods are called as a model loads. One instance may serve many sessions.
    """

    fuse: bool = True
    """Whether connected nodes go to `compile` together. If not, each goes by itself."""

    check_shapes: bool = True
    """Whether a result must have the shape that the model declares. Some models declare wrong
    ones, which the engine's own kernels ignore."""

    @cached_property
    def name(self) -> str:
        """What `session.providers`, placements and profiles call it; by default, as its class."""
        return type(self).__name__

    def supports(self, node: ProviderNode) -> bool:
        """Whether to take this node. It may be asked more than once."""
        raise NotImplementedError(f"{type(self).__name__} needs a method supports(node).")

    def compile(self, graph: ProviderGraph) -> Callable[..., Any] | int:
        """A function that computes these nodes, from an array for each of `graph.inputs`.

        It returns the one array of `graph.outputs`, or a tuple of them. It may instead be a C
        function, or its address, as for `NativeOp.from_kernel`. Each output then has its declared
        shape, in which a name stands for an input's size, or else that of a first input declared
        alike. Any other fails the load.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method compile(graph).")
