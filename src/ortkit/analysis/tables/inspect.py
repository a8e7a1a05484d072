"""What a model takes, gives and holds, as tables."""

from collections.abc import Iterator

from ortkit._base.display import Section, shows
from ortkit._base.wording import flags
from ortkit.analysis.commands.inspect import Contents, Inspection, ModelInterface

_NO_VERSION = 2**63 - 1  # what the engine reports for a model that has none
_LONGEST_VALUE = 500


@shows(ModelInterface)
def _interface(interface: ModelInterface) -> Iterator[Section]:
    yield "Inputs", [(each.name, each.type) for each in interface.inputs]
    yield "Outputs", [(each.name, each.type) for each in interface.outputs]
    yield "Overridable initializers", [(each.name, each.type) for each in interface.initializers]
    metadata = dict(interface.metadata)
    custom = metadata.pop("custom")
    stated = {name: value for name, value in metadata.items() if value and value != _NO_VERSION}
    yield "Metadata", [(name.replace("_", " "), str(value)) for name, value in stated.items()]
    yield "Custom metadata", [(name, _shortened(value)) for name, value in custom.items()]


@shows(Inspection)
def _with_failure(found: Inspection) -> Iterator[Section]:
    if found.load_error:  # the command warns instead
        yield "The runtime cannot load this model", [(found.load_error,)]
    yield from sections(found)


def sections(interface: Inspection) -> Iterator[Section]:
    yield from _interface(interface)
    if interface.contents:
        yield from _contents(interface.contents)
    fast = [(f"{interface.fast_trees:,} on ortkit's kernel",)] if interface.fast_trees else []
    yield "Tree ensembles", fast + [(reason,) for reason in interface.engine_trees]


@shows(Contents)
def _contents(contents: Contents) -> Iterator[Section]:
    graph = [
        ("IR version", str(contents.ir_version)),
        ("opsets", ", ".join(f"{name} {version}" for name, version in contents.opsets.items())),
        ("nodes", f"{sum(contents.operators.values()):,}"),
        ("weights", f"{contents.weight_count:,} values in {contents.weight_bytes:,} bytes"),
    ]
    yield "Graph", graph + [("external data", name) for name in contents.external_files]
    total = contents.weight_bytes or 1
    width = len(f"{contents.weight_bytes:,}")

    def size(count: int) -> str:
        return f"{count:{width},} bytes {count / total:6.1%}"

    yield "Weight types", [(name, size(count)) for name, count in contents.weight_types.items()]
    largest = contents.largest_weights
    yield "Largest weights", [(t.name, f"{t.dtype}{list(t.shape)}", size(t.bytes)) for t in largest]
    yield "Operators", [(name, f"{count:,}") for name, count in contents.operators.items()]


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    whole = flags.get("json", ".metadata")
    return f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters; {whole} has all)"
