"""The list of commands, and what surrounds each: shared options, flags in messages, failure."""

import functools
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

import ortkit
from ortkit._base.wording import printable, quoted, speaking_of_flags
from ortkit.cli import (
    bench,
    cache,
    compare,
    inspect,
    optimize,
    profile,
    quantize,
    run,
    runtimes,
    score,
    tune,
)
from ortkit.cli.options import Group
from ortkit.cli.terminal import FAILED

_PIPE_CLOSED = 141  # what a shell reports for SIGPIPE
_RENAMES = {"inputs": "values", "outputs": "select", "target": "output"}
"""The keywords of functions for which a command's parameter has another name."""

_Debug = Annotated[
    bool,
    typer.Option("--debug", help="Show a failure's traceback, and the errors in the engine's log."),
]
_ADDED = [
    Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=_Debug),
    Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
]


def _command(function: Callable[..., None]) -> Callable[..., None]:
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
    def invoke(context: typer.Context, debug: bool, **values: Any) -> None:
        if subcommand := context.invoked_subcommand:  # it runs in place of this one
            if any(value not in (None, False) for value in context.params.values()):
                raise typer.BadParameter(f"Put options after {subcommand!r}.")
            return
        with _reporting(debug), speaking_of_flags(_flags(context)):
            built = {
                name: group.build(**{member: values[member] for member in members[name]})
                for name, group in groups.items()
            }
            function(**built, **{name: values[name] for name in own})

    shown = {name: each for group in members.values() for name, each in group.items()} | own
    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in shown.values()] + _ADDED
    invoke.__dict__["__signature__"] = Signature(parameters)
    del invoke.__dict__["__wrapped__"]
    invoke.__annotations__ = {each.name: each.annotation for each in parameters}
    return invoke


def _group_of(parameter: Parameter) -> Group | None:
    notes = getattr(parameter.annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Group)), None)


def _flags(context: typer.Context) -> dict[str, str]:
    """The running command's flag for each keyword."""
    flags = {}
    for each in context.command.params:
        if each.param_type_name == "option":
            flags[str(each.name)] = max(each.opts, key=len)
            flags |= {f"{each.name}=False": off for off in each.secondary_opts}
    return flags | {keyword: flags[name] for keyword, name in _RENAMES.items() if name in flags}


@contextmanager
def _reporting(debug: bool) -> Iterator[None]:
    """Turn a failure into one message on stderr and an exit status."""
    try:
        with _relaying_warnings(debug):
            yield
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(_PIPE_CLOSED) from None
    except (typer.Exit, typer.BadParameter):
        raise
    except Exception as error:
        _say("error", _traceback(error) if debug else _message(error))
        raise typer.Exit(FAILED) from None


def _message(error: Exception) -> str:
    if isinstance(error, ortkit.Error | OSError | MemoryError):
        text = str(error) or type(error).__name__
        if isinstance(file := getattr(error, "filename", None), str):
            text = text.replace(repr(file), quoted(file))
    else:
        text = f"{type(error).__name__}: {error} (--debug shows where)"
    return "\n".join([text, *getattr(error, "__notes__", ())])


def _traceback(error: Exception) -> str:
    import traceback

    return "".join(traceback.format_exception(error))


def _say(kind: str, message: str) -> None:
    # Later lines are indented, so that text from a model cannot pass for a message of ours.
    text = "\n  ".join(printable(line) for line in message.rstrip().split("\n"))
    print(f"{kind}: {text}", file=sys.stderr, flush=True)


class _LogRelay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.levelname.lower(), record.getMessage())


@contextmanager
def _relaying_warnings(debug: bool) -> Iterator[None]:
    """The engine's log quotes the model, so it needs the same escaping as a result."""
    logger, relay = logging.getLogger("ortkit"), _LogRelay()
    # The engine logs a failure as well as returning it, and once is enough.
    relay.addFilter(lambda record: debug or record.levelno != logging.ERROR)
    logger.addHandler(relay)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            yield
    finally:
        logger.removeHandler(relay)


def _with_subcommands(listing: Callable[..., None], *others: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(name=listing.__name__, rich_markup_mode=None)
    group.callback(invoke_without_command=True)(_command(listing))
    for function in others:
        group.command()(_command(function))
    return group


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ortkit {ortkit.__version__}")
        raise typer.Exit


_Version = Annotated[
    bool,
    typer.Option(
        "--version", callback=_print_version, is_eager=True, help="Show ortkit's version and exit."
    ),
]


def _root(version: _Version = False) -> None:
    """Holds the options that come before any command."""


app = typer.Typer(
    callback=_root,
    help="Look at and run ONNX models, with any ONNX Runtime library.",
    no_args_is_help=True,
    rich_markup_mode=None,  # help drawn by rich takes twice as long to appear
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _function in (
    *(runtimes.info, inspect.inspect, run.run, bench.bench, profile.profile),
    *(compare.compare, optimize.optimize, quantize.quantize, tune.tune, score.score),
):
    app.command(cls=compare.TakingGlobs)(_command(_function))
app.add_typer(_with_subcommands(cache.cache, cache.clear))
app.add_typer(_with_subcommands(runtimes.runtimes, runtimes.install, runtimes.remove))
