"""The compiled path's jobs done in Python: the fallback, and the type stubs.

Ctrl-C cannot be matched: it is noticed only once the engine returns, and lost inside a finalizer.
"""

from typing import TYPE_CHECKING

from ortkit._native.twin.counter import Counter, shielded
from ortkit._native.twin.engine import Engine, empty_recycler, new_recycler
from ortkit._native.twin.flight import (
    Flight,
    fail_flight,
    list_flights,
    open_log_queue,
    reset_after_fork,
    set_gate,
    watch_interrupts,
)
from ortkit._native.twin.kernel import KERNEL_COMPUTE, KERNEL_DESTROY, Kernel, python_ops_running
from ortkit._native.twin.plan import Plan, read_row

if TYPE_CHECKING:
    from ortkit._native.twin import compiled_only

    Forests, read_repeated = compiled_only.Forests, compiled_only.read_repeated
    PROVIDER_FUNCTIONS = compiled_only.PROVIDER_FUNCTIONS

__all__ = [
    "KERNEL_COMPUTE",
    "KERNEL_DESTROY",
    "Counter",
    "Engine",
    "Flight",
    "Kernel",
    "Plan",
    "empty_recycler",
    "fail_flight",
    "list_flights",
    "new_recycler",
    "open_log_queue",
    "python_ops_running",
    "read_row",
    "reset_after_fork",
    "set_gate",
    "shielded",
    "watch_interrupts",
]
