"""What an `InferenceSession` says of its model."""

from dataclasses import dataclass

import ortkit
from ortkit.compat.values import onnx_name


def _type_name(declared: ortkit.ValueType) -> str:
    match declared:
        case ortkit.TensorType():
            return f"tensor({onnx_name(declared.dtype)})"
        case ortkit.SparseTensorType():
            return f"sparse_tensor({onnx_name(declared.dtype)})"
        case ortkit.SequenceType():
            return f"seq({_type_name(declared.element)})"
        case ortkit.MapType():
            return f"map({onnx_name(declared.key)},{_type_name(declared.value)})"
        case ortkit.OptionalType():
            return f"optional({_type_name(declared.element)})"
    return f"opaque({','.join(filter(None, (declared.domain, declared.name)))})"


class NodeArg:
    """An input, an output or an overridable initializer."""

    def __init__(self, name: str, declared: ortkit.ValueType) -> None:
        self._name, self._declared = name, declared

    @property
    def name(self) -> str:
        return self._name

    @property
    def type(self) -> str:
        return _type_name(self._declared)

    @property
    def shape(self) -> list[int | str | None]:
        """Empty for a scalar, for an unknown rank, and for what is no tensor."""
        declared = self._declared
        inner = declared.element if isinstance(declared, ortkit.OptionalType) else declared
        return list(getattr(inner, "shape", None) or ())

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self.shape})"


class ModelMetadata:
    """What the model's author wrote about it."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0

    def __init__(self, metadata: ortkit.Metadata) -> None:
        self.producer_name, self.version = metadata.producer, metadata.version
        self.graph_name, self.graph_description = metadata.graph_name, metadata.graph_description
        self.domain, self.description = metadata.domain, metadata.description
        self._custom = metadata.custom

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        return dict(self._custom)


@dataclass(frozen=True)
class OrtEpAssignedNode:
    """A node of the optimised graph."""

    name: str = ""
    domain: str = ""
    op_type: str = ""


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    """The nodes that one provider runs."""

    ep_name: str = ""
    _nodes: tuple[OrtEpAssignedNode, ...] = ()

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)
