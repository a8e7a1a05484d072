"""What a session says of its model, copied out at once so that it outlives the session."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from ortkit._base.frozen import FrozenMap
from ortkit.capi.cdata import CData, decode
from ortkit.errors import FailError, UnimplementedError
from ortkit.options import SessionOptions
from ortkit.runtime import Environment
from ortkit.types import OptionalType, TensorType, ValueType
from ortkit.types.reading import read_type


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a model's author wrote about it."""

    producer: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom: Mapping[str, str]


class Placement(NamedTuple):
    """A node, and the provider that runs it."""

    node: str
    op: str
    domain: str
    provider: str


class Description(NamedTuple):
    inputs: Mapping[str, ValueType]
    outputs: Mapping[str, ValueType]
    initializers: Mapping[str, ValueType]
    metadata: Metadata


def describe(env: Environment, session: CData, in_file: Mapping[str, ValueType]) -> Description:
    inputs, outputs, initializers = (
        FrozenMap(_read_ports(env, session, kind, in_file))
        for kind in ("Input", "Output", "OverridableInitializer")
    )
    return Description(inputs, outputs, initializers, _read_metadata(env, session))


def with_fixed_dims(description: Description, options: SessionOptions) -> Description:
    """The engine fixes dimensions as it optimises, so it never does for a model in ORT format."""
    if not options.dims and not options.denoted_dims:
        return description
    denoted = {word.upper(): size for word, size in options.denoted_dims.items()}

    def fixed(declared: ValueType) -> ValueType:
        if not isinstance(declared, TensorType) or not declared.shape:
            return declared
        shape = tuple(
            dim
            if isinstance(dim, int)
            else options.dims.get(dim or "", denoted.get(word.upper(), dim))
            for dim, word in zip_longest(declared.shape, declared.dim_denotations, fillvalue="")
        )
        return replace(declared, shape=shape)

    inputs = FrozenMap((name, fixed(declared)) for name, declared in description.inputs.items())
    return description._replace(inputs=inputs)


def _read_ports(
    env: Environment, session: CData, kind: str, in_file: Mapping[str, ValueType]
) -> Iterator[tuple[str, ValueType]]:
    api = env.api
    count = getattr(api.checked, f"SessionGet{kind}Count")
    name_of = getattr(api.checked, f"SessionGet{kind}Name")
    type_of = getattr(api.checked, f"SessionGet{kind}TypeInfo")
    for index in range(count(session)):
        name = env.take_string(name_of(session, index, env.allocator))
        declared = in_file.get(name)
        try:
            info = type_of(session, index)
        except (FailError, UnimplementedError):
            # Older libraries run optionals that they cannot describe.
            if not isinstance(declared, OptionalType) or api.version >= 15:
                raise
            yield name, declared
        else:
            with api.owning(info):
                yield name, read_type(api, info, declared)


def _read_metadata(env: Environment, session: CData) -> Metadata:
    checked = env.api.checked
    with ExitStack() as held:
        model = held.enter_context(env.api.owning(checked.SessionGetModelMetadata(session)))
        where = (model, env.allocator)
        array, count = checked.ModelMetadataGetCustomMetadataMapKeys(*where)
        keys = [array[index] for index in range(count)]
        for pointer in (array, *keys):
            held.callback(env.free, pointer)
        look_up = checked.ModelMetadataLookupCustomMetadataMap
        custom = {decode(key): env.take_string(look_up(*where, key)) for key in keys}
        return Metadata(
            producer=env.take_string(checked.ModelMetadataGetProducerName(*where)),
            graph_name=env.take_string(checked.ModelMetadataGetGraphName(*where)),
            domain=env.take_string(checked.ModelMetadataGetDomain(*where)),
            description=env.take_string(checked.ModelMetadataGetDescription(*where)),
            graph_description=env.take_string(checked.ModelMetadataGetGraphDescription(*where)),
            version=checked.ModelMetadataGetVersion(model),
            custom=FrozenMap(sorted(custom.items())),
        )


def read_placement(env: Environment, session: CData) -> Iterator[Placement]:
    checked = env.api.checked
    parts, part_count = checked.Session_GetEpGraphAssignmentInfo(session)
    for part in (parts[index] for index in range(part_count)):
        provider = decode(checked.EpAssignedSubgraph_GetEpName(part))
        nodes, count = checked.EpAssignedSubgraph_GetNodes(part)
        for node in (nodes[index] for index in range(count)):
            yield Placement(
                decode(checked.EpAssignedNode_GetName(node)),
                decode(checked.EpAssignedNode_GetOperatorType(node)),
                decode(checked.EpAssignedNode_GetDomain(node)),
                provider,
            )
