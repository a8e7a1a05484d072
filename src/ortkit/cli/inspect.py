"""``ortkit inspect``."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import ortkit
from ortkit.cli import options
from ortkit.cli.failures import ending_on_interrupt, reporting
from ortkit.cli.output import Section, print_json, print_sections

if TYPE_CHECKING:
    from ortkit.analysis import ModelInterface

_NO_VERSION = 2**63 - 1  # what the engine reports for a model that has none


def inspect(
    model: options.Model,
    runtime: options.Runtime = None,
    threads: options.Threads = None,
    optimize: options.Optimize = None,
    dims: options.Dims = None,
    json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Show a model's inputs, outputs and metadata."""
    settings = options.session_options(runtime, threads, optimize, dims)
    with reporting(debug):
        from ortkit.analysis import describe_model

        with ending_on_interrupt(), ortkit.Session(model, **settings) as session:
            interface = describe_model(session)
        if json:
            print_json(interface)
        else:
            print_sections(_sections(interface))


def _sections(interface: "ModelInterface") -> Iterator[Section]:
    yield "Inputs", [(each.name, each.type) for each in interface.inputs]
    yield "Outputs", [(each.name, each.type) for each in interface.outputs]
    yield "Overridable initializers", [(each.name, each.type) for each in interface.initializers]
    metadata = dict(interface.metadata)
    custom = metadata.pop("custom")
    stated = {name: value for name, value in metadata.items() if value and value != _NO_VERSION}
    yield "Metadata", [(name.replace("_", " "), str(value)) for name, value in stated.items()]
    yield "Custom metadata", custom.items()
