"""How a command ends when it cannot finish."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

import ortkit
from ortkit._base.wording import printable

FAILED = 1
PIPE_CLOSED = 141  # what a shell reports for SIGPIPE


@contextmanager
def reporting(debug: bool) -> Iterator[None]:
    """Turn a failure into one message on stderr and an exit status."""
    try:
        with _relaying_warnings(debug):
            yield
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(PIPE_CLOSED) from None
    except (typer.Exit, typer.BadParameter):
        raise
    except Exception as error:
        _say("error", _traceback(error) if debug else _message(error))
        raise typer.Exit(FAILED) from None


@contextmanager
def ending_on_interrupt() -> Iterator[None]:
    """Let Ctrl-C end the process at once, for work that leaves nothing to clean up.

    Python's own handler would wait until the engine returns.
    """
    previous = signal.getsignal(signal.SIGINT)
    if previous is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _message(error: Exception) -> str:
    if isinstance(error, ortkit.Error | OSError | MemoryError):
        text = str(error) or type(error).__name__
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
