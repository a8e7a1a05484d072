"""``ortkit inspect``."""

import warnings
from typing import TYPE_CHECKING

from ortkit.cli import options
from ortkit.cli.terminal import ending_on_interrupt, print_result

if TYPE_CHECKING:
    pass


def inspect(model: options.Model, json: options.Json = False) -> None:
    """Show a model's inputs, outputs, metadata, operators and weights."""
    from ortkit.analysis import inspect_model
    from ortkit.analysis.tables.inspect import sections

    model.path()  # a download has a partial file to clean up
    with ending_on_interrupt():
        found = inspect_model(model)
    if found.load_error:
        warnings.warn(f"The runtime cannot load this model. {found.load_error}", stacklevel=1)
    print_result(found, sections(found), json)
