"""`run` for a session that replays a recorded run. Only a binding can keep its addresses fixed."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from ortkit.session import buffers
from ortkit.session.binding import Binding
from ortkit.session.loaded import Loaded
from ortkit.session.plan import Plan


class ReplayingPlan(Plan):
    def _run(self, feed: Any, options: int = 0, /) -> dict[str, Any]:
        out = dict.fromkeys(name for name, *_ in self._output_ports)
        return replay(self._loaded, self._as_dict(feed), out, options)


def replay(
    loaded: Loaded, feed: Mapping[str, Any], out: Mapping[str, Any], options: int
) -> dict[str, Any]:
    """Each output is the buffer that `out` has for it or, for None, a new array."""
    places = {
        name: "cpu" if buffer is None else buffers.checked_buffer(loaded, name, buffer, [])
        for name, buffer in out.items()
    }
    binding = Binding(loaded).bind(feed, places)
    results = binding._run(nullcontext(options), getattr(options, "options", None))
    return {name: results[name].numpy() if each is None else each for name, each in out.items()}
