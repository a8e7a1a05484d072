"""Look at where a session on DirectML makes its outputs, and that it still makes them all.

The provider fuses an activation into the node before it, even if that node's result is an output.
A run then leaves that output, or the caller's buffer for it, as it was, and reports success.
"""

import warnings

from ortkit.capi import messages
from ortkit.capi.cdata import ffi
from ortkit.errors import Error
from ortkit.loading.description import ports
from ortkit.loading.job import Create, EngineSession, Job
from ortkit.runtime.memory import read_memory_info


def checked(job: Job, session: EngineSession, create: Create) -> EngineSession:
    """The session with its `host_outputs`, or one without fusions if it has lost an output."""
    if job.env.api.version < 23:  # it cannot be asked
        return session
    try:
        return session._replace(host_outputs=_host_outputs(job, session))
    except BaseException as error:
        session.handle.close()
        lost = isinstance(error, Error) and messages.says(error, messages.OUTPUT_LOST)
        if not lost or job.options.optimize in ("none", "basic"):
            raise
        name = lost[1]
    warnings.warn(
        f"DirectML's fusions lose the output {name!r}, so {job.original.label} is loaded with "
        "optimize='basic', which may be slower.",
        RuntimeWarning,
        stacklevel=1,
    )
    return create(job._replace(options=job.options.replace(optimize="basic")))


def _host_outputs(job: Job, session: EngineSession) -> frozenset[str]:
    api = job.env.api
    with session.handle as pointer:
        names = [name for name, _ in ports(job.env, pointer, "Output")]
        places = ffi.new("OrtMemoryInfo*[]", len(names))
        api.check(api.SessionGetMemoryInfoForOutputs(pointer, places, len(names)))
        return frozenset(
            name
            for name, place in zip(names, places, strict=True)
            if not place or read_memory_info(api, place).on_host
        )
