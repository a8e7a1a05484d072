"""Name each group in a trace after its nodes. The engine lets no plug-in name what it fuses."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from ortkit._base.destinations import replacing
from ortkit.python_providers.parts import ProviderGraph

_NAME = re.compile(rb'("name" :"|"op_name" : ")(.*?)(?=_kernel_time"|")')
_MOST_OPS = 4


def labels(graph: ProviderGraph) -> tuple[str, str]:
    """What stands for a group's name, and for its operator."""
    first, *others = graph.nodes
    name = first.name or next(filter(None, first.outputs), first.op)
    ops = list(dict.fromkeys(node.op for node in graph.nodes))
    return (
        name + (f" and {len(others)} more" if others else ""),
        "+".join(ops[:_MOST_OPS] + ["..."] * (len(ops) > _MOST_OPS)),
    )


def relabel(trace: Path, names: Mapping[str, str]) -> None:
    """Replace the engine's made-up names, which are the keys, in a finished trace."""
    new = {old.encode(): json.dumps(name)[1:-1].encode() for old, name in names.items()}
    with replacing(trace) as scratch, trace.open("rb") as source, scratch.open("wb") as target:
        for line in source:
            target.write(_NAME.sub(lambda found: found[1] + new.get(found[2], found[2]), line))
