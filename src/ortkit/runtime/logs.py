"""The engine's log, delivered to the `ortkit` logger as each call returns."""

from __future__ import annotations

import logging
from typing import Literal, TypeAlias

from ortkit._base import checks
from ortkit._native import native
from ortkit.capi.cdata import ffi
from ortkit.capi.messages import plain_message

LogLevel: TypeAlias = Literal["verbose", "info", "warning", "error", "fatal"]

# In the order of OrtLoggingLevel.
LEVELS: dict[LogLevel, int] = {
    "verbose": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}

logger = logging.getLogger("ortkit")
# The engine logs most failures as well as returning them. Without a handler, logging would print
# those to stderr even when the program catches the exception.
logger.addHandler(logging.NullHandler())


def severity(level: LogLevel) -> int:
    """The `OrtLoggingLevel`."""
    checks.one_of(LEVELS)("log_level", level)
    return list(LEVELS).index(level)


def _deliver(records: list[tuple[int, bytes, bytes, bytes]], dropped: int) -> None:
    levels = list(LEVELS.values())
    for number, *texts in records:
        level = levels[min(max(number, 0), len(levels) - 1)]
        if logger.isEnabledFor(level):
            log_id, location, detail = (text.decode("utf-8", "replace") for text in texts)
            extra = {"log_id": log_id, "location": location, "detail": detail}
            logger.log(level, "%s", plain_message(detail), extra=extra)
    if dropped:
        logger.warning("%d more log records of one call were dropped.", dropped)


SINK = ffi.cast("OrtLoggingFunction", native.open_log_queue(_deliver))
