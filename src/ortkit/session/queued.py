"""Runs on DirectML, which returns as soon as it has queued the work.

Each session has a queue of its own. A download or another session uses a different one, and would
read an output before it is written. So a run that leaves outputs on the device waits for them.
"""

from ortkit._native import native
from ortkit.capi.cdata import address
from ortkit.handle import Handle
from ortkit.session.loaded import Loaded

_DIRECTML = "DmlExecutionProvider"


def wait(loaded: Loaded, handle: Handle) -> None:
    """Until the session's queue is empty. Call it in the session's turn, after a failure too."""
    if _DIRECTML not in loaded.session.providers:
        return
    api = loaded.env.api
    with (
        handle as session,
        api.owning(api.checked.CreateIoBinding(session)) as io,
        native.Flight(address(session)),
    ):
        # Each waits only if the provider has a node at that end of the graph.
        api.checked.SynchronizeBoundInputs(io)
        api.checked.SynchronizeBoundOutputs(io)
