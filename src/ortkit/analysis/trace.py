"""Reading the engine's trace.

It looks like JSON, but older engines write names without escaping them, so one quote or backslash
in a node's name would defeat a JSON parser. The events are found by their fixed layout instead.
"""

import json
import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ortkit

Event = dict[str, Any]

_EVENT = re.compile(
    rb'^\{"cat" : "(\w+)","pid" :(-?\d+),"tid" :(-?\d+),"dur" :(-?\d+),"ts" :(-?\d+),'
    rb'"ph" : "X","name" :"(.*?)","args" : (\{[^\n]*\})\},?\r?$',
    re.DOTALL | re.MULTILINE,
)
_PLAIN_ARGUMENT = re.compile(r'"(op_name|provider|node_index)" : "(.*?)"(?=,"|\}$)')


def read_events(path: Path) -> Iterator[Event]:
    """The events in Chrome's format, in the order in which they ended."""
    if not path.is_file() or not path.stat().st_size:
        raise ortkit.Error(f"the engine could not write its trace to {str(path)!r}")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        position = 0
        while match := _EVENT.search(data, position):
            position = match.end()
            category, pid, tid, duration, start, name, arguments = (
                part.decode(errors="backslashreplace") for part in match.groups()
            )
            yield {
                "cat": category,
                "pid": int(pid),
                "tid": int(tid),
                "dur": int(duration),
                "ts": int(start),
                "ph": "X",
                "name": _unescaped(name),
                "args": _arguments(arguments),
            }


def write_events(events: Iterable[Event], path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        file.write("[")
        for number, event in enumerate(events):
            file.write(("," if number else "") + "\n" + json.dumps(event))
        file.write("\n]\n")


def _unescaped(name: str) -> str:
    try:
        return str(json.loads(f'"{name}"'))
    except ValueError:
        return name


def _arguments(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text, parse_constant=str))
    except ValueError:
        return dict(_PLAIN_ARGUMENT.findall(text))
