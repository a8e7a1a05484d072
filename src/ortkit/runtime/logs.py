"""The engine's log, delivered to the `ortkit` logger as each call returns."""

import sys
from typing import Literal, TypeAlias

from ortkit._base import checks
from ortkit._native import native
from ortkit.capi import messages
from ortkit.capi.cdata import ffi
from ortkit.capi.messages import logger, plain_message

LogLevel: TypeAlias = Literal["verbose", "info", "warning", "error", "fatal"]
"""How severe a log record of the engine is, from least to most."""

# In the order of OrtLoggingLevel, with the numbers of `logging`.
LEVELS: dict[LogLevel, int] = {"verbose": 10, "info": 20, "warning": 30, "error": 40, "fatal": 50}


def severity(level: LogLevel) -> int:
    """The `OrtLoggingLevel`."""
    checks.one_of(LEVELS)("log_level", level)
    return list(LEVELS).index(level)


def _deliver(records: list[tuple[int, bytes, bytes, bytes]], dropped: int) -> None:
    if "logging" not in sys.modules:  # so nothing listens
        return
    levels = list(LEVELS.values())
    for number, *texts in records:
        number = min(max(number, 0), len(levels) - 1)
        log_id, location, detail = (text.decode("utf-8", "replace") for text in texts)
        if messages.TREES_DECLINED in detail:  # no error: the load goes on with the engine's kernel
            continue
        taken = messages.tap and messages.tap(number, log_id, location, detail)
        if not taken and logger().isEnabledFor(level := levels[number]):
            extra = {"log_id": log_id, "location": location, "detail": detail}
            logger().log(level, "%s", plain_message(detail), extra=extra)
    if dropped:
        notice = f"{dropped} more log records of one call were dropped."
        if messages.tap:
            messages.tap(severity("warning"), "ortkit", "", notice)
        logger().warning("%s", notice)


SINK = ffi.cast("OrtLoggingFunction", native.open_log_queue(_deliver))
