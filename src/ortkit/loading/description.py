"""What a session says of its model, copied out at once so that it outlives the session."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.capi.cdata import CData, decode
from ortkit.errors import FailError, OptionError, UnimplementedError
from ortkit.loading.job import TREES_DOMAIN, EngineSession, Job, Labels
from ortkit.options.session_options import SessionOptions
from ortkit.runtime import Environment
from ortkit.types import MapType, OptionalType, TensorType, ValueType
from ortkit.types.from_engine import read_type


@public
@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a model's author wrote about it."""

    producer: str
    """The program that wrote the model, such as "pytorch"."""
    graph_name: str
    """The name of the main graph."""
    domain: str
    """The model's namespace, such as "com.example"."""
    description: str
    """The model's own documentation."""
    graph_description: str
    """The main graph's documentation."""
    version: int
    """The author's version number for the model."""
    custom: Mapping[str, str]
    """Any other keys and values that the author stored."""


@public
class Placement(NamedTuple):
    """A node, and the provider that runs it."""

    node: str
    """The node's name."""
    op: str
    """Its operator, such as "Conv"."""
    domain: str
    """The operator's domain."""
    provider: str
    """The official name of the provider."""


class Description(NamedTuple):
    inputs: Mapping[str, ValueType]
    outputs: Mapping[str, ValueType]
    initializers: Mapping[str, ValueType]
    metadata: Metadata
    labels: Mapping[str, Labels]
    weight_files: Mapping[str, tuple[int, int] | None]
    listed_outputs: tuple[str, ...]
    """Their names as the model lists them, which may be more than once."""


def describe(job: Job, session: EngineSession) -> Description:
    """The model as the caller is to see it. A session that cannot be described is closed."""
    try:
        with session.handle as pointer:
            inputs, outputs, initializers = (
                dict(_read_ports(job, pointer, kind))
                for kind in ("Input", "Output", "OverridableInitializer")
            )
            outputs |= {name: job.declared[name] for name in session.trees.loosened}
            outputs = {name: _without_made_up_names(each) for name, each in outputs.items()}
            return Description(
                FrozenMap((name, _fixed(each, job.options)) for name, each in inputs.items()),
                FrozenMap(_with_zipmaps(outputs, job)),
                FrozenMap(initializers),
                _read_metadata(job.env, pointer),
                job.labels,
                job.weight_files,
                tuple(name for name, _ in ports(job.env, pointer, "Output")),
            )
    except BaseException:
        session.handle.close()
        raise


def ports(env: Environment, session: CData, kind: str) -> Iterator[tuple[str, Callable[[], CData]]]:
    """The name of each port of a kind, such as "Input", and a call for its new `OrtTypeInfo`."""
    count = getattr(env.api.checked, f"SessionGet{kind}Count")
    name_of = getattr(env.api.checked, f"SessionGet{kind}Name")
    type_of = getattr(env.api.checked, f"SessionGet{kind}TypeInfo")
    for index in range(count(session)):
        name = env.take_string(name_of(session, index, env.allocator))
        yield name, functools.partial(type_of, session, index)


def _read_ports(job: Job, session: CData, kind: str) -> Iterator[tuple[str, ValueType]]:
    api = job.env.api
    for name, type_info in ports(job.env, session, kind):
        declared = job.declared.get(name)
        try:
            info = type_info()
        except (FailError, UnimplementedError):
            # Older libraries run optionals that they cannot describe.
            if not isinstance(declared, OptionalType) or api.version >= 15:
                raise
            yield name, declared
        else:
            with api.owning(info):
                yield name, read_type(api, info, declared)


def _fixed(declared: ValueType, options: SessionOptions) -> ValueType:
    """With the sizes that the options fix. The engine leaves those of an ORT-format model free."""
    fixes = options.dims or options.denoted_dims
    if not fixes or not isinstance(declared, TensorType) or not declared.shape:
        return declared
    denoted = {word.upper(): size for word, size in options.denoted_dims.items()}
    shape = tuple(
        dim if isinstance(dim, int) else options.dims.get(dim or "", denoted.get(word.upper(), dim))
        for dim, word in zip_longest(declared.shape, declared.dim_denotations, fillvalue="")
    )
    return replace(declared, shape=shape)


def _without_made_up_names(declared: ValueType) -> ValueType:
    """The op for trees has to name a number of rows that the model leaves unnamed."""
    if not isinstance(declared, TensorType) or TREES_DOMAIN not in str(declared.shape):
        return declared
    shape = (None if TREES_DOMAIN in str(dim) else dim for dim in declared.shape or ())
    return replace(declared, shape=tuple(shape))


def _with_zipmaps(outputs: dict[str, ValueType], job: Job) -> dict[str, ValueType]:
    """Where a ZipMap was taken out: its dictionaries, or with `zipmap=False` its scores."""
    if job.options.zipmap:
        return outputs | {name: job.declared[name] for name in job.labels}
    outputs |= {name: TensorType("float32", (None, len(each))) for name, each in job.labels.items()}
    for name, declared in outputs.items():
        if isinstance(getattr(declared, "element", None), MapType):
            raise OptionError(
                f"zipmap=False cannot apply to {name!r}. It must come straight from a ZipMap "
                "that feeds nothing else, in an ONNX file without external data."
            )
    return outputs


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
    """Which provider has each node."""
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
