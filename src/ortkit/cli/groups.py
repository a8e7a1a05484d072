"""Lets one parameter of a command stand for a group of options."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from ortkit.cli.failures import reporting

Debug = Annotated[bool, typer.Option("--debug", help="Show a failure's traceback.")]


@dataclass(frozen=True)
class Group:
    """In `Annotated`: the parameters of `build` are options, and its result is the argument."""

    build: Callable[..., object]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Expand the groups, add ``--debug``, and turn a failure into a message and a status.

    A parameter of the command's own replaces a group's option of the same name.
    """
    own = dict(signature(function).parameters)
    groups = {name: group for name, each in own.items() if (group := _group_of(each))}
    for name in groups:
        del own[name]
    members = {
        name: {n: each for n, each in signature(group.build).parameters.items() if n not in own}
        for name, group in groups.items()
    }

    @functools.wraps(function)
    def invoke(**values: Any) -> None:
        with reporting(values["debug"]):
            built = {
                name: group.build(**{member: values[member] for member in members[name]})
                for name, group in groups.items()
            }
            function(**built, **{name: values[name] for name in own})

    shown = {name: each for group in members.values() for name, each in group.items()} | own
    shown["debug"] = Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=Debug)
    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in shown.values()]
    invoke.__dict__["__signature__"] = Signature(parameters)
    del invoke.__dict__["__wrapped__"]
    invoke.__annotations__ = {each.name: each.annotation for each in parameters}
    return invoke


def _group_of(parameter: Parameter) -> Group | None:
    notes = getattr(parameter.annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Group)), None)
