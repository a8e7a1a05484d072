"""The engine's log, where the official package puts it: on stderr, or in a callback.

All sessions of a library share one log. Those of `compat` are told apart by a mark in their id.
"""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from ortkit._base.wording import printable

LEVELS: tuple[Any, ...] = ("verbose", "info", "warning", "error", "fatal")

_MARK = "compat"
_PROCESS = "ortkit"
"""The id of the records that belong to no session."""

_callback: Callable[..., object] | None = None


def marked(log_id: str) -> str:
    """The engine puts a colon between this and a run's own id."""
    return f"{_MARK}:{log_id}" if log_id else _MARK


def listen() -> None:
    """Take the engine's records from now on."""
    from ortkit.capi import messages  # importing compat loads no cffi

    messages.tap = _take


def set_callback(callback: Callable[..., object] | None) -> None:
    global _callback
    _callback = callback
    listen()


def _take(severity: int, log_id: str, location: str, message: str) -> bool:
    from ortkit.capi.messages import logger  # Ctrl-C in `getLogger` can leave `logging` locked

    mark, _, own_id = log_id.partition(":")
    ours = mark == _MARK or log_id == _PROCESS
    if ours:
        log_id = own_id if mark == _MARK else "Default"
    if callback := _callback:
        try:
            callback(severity, "onnxruntime", log_id, location, message)
        except Exception:
            logging.getLogger().exception("The callback for the engine's log raised.")
    elif ours:
        origin = f"{LEVELS[severity][0].upper()}:onnxruntime:{log_id}, {location}"
        line = printable(f"{datetime.now().isoformat(' ')} [{origin}] {message}", keep="\n\t")
        with suppress(AttributeError, OSError, ValueError):  # stderr is absent, or closed
            sys.stderr.write(f"{line}\n")
    # Through the root logger's handlers alone, a program would see each line twice.
    handlers = logger().handlers
    return mark == _MARK and all(isinstance(each, logging.NullHandler) for each in handlers)
