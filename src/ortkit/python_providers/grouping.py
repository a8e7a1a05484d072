"""Which of the nodes that a provider supports can become one node.

No path may leave a group and come back to it, even through other groups: the engine would drop
every claim, and say so only in its log. So each node gets a stage that never falls along an edge,
and rises on each edge from a supported node to another kind. A group is what is connected within
one stage, and a path that leaves it is in a later stage for good.
"""

from collections.abc import Collection, Sequence


def groups(feeders: Sequence[Collection[int]], supported: Collection[int]) -> list[list[int]]:
    """Nodes are numbered so that each comes after its `feeders`. Each group is in that order."""
    readers: list[list[int]] = [[] for _ in feeders]
    stages: list[int] = []
    for node, before in enumerate(feeders):
        outside = node not in supported
        stages.append(max((stages[n] + (outside and n in supported) for n in before), default=0))
        for feeder in before:
            readers[feeder].append(node)

    def connected() -> list[list[int]]:
        left, found = set(supported), []
        for first in sorted(supported):
            if first in left:
                left.remove(first)
                found.append(group := [first])
                for node in group:  # which grows meanwhile
                    near = (*feeders[node], *readers[node])
                    joining = left.intersection(n for n in near if stages[n] == stages[node])
                    left -= joining
                    group += joining
        return [sorted(group) for group in found]

    # So far each is as early as it can be. One that can wait joins the group that reads it.
    for group in sorted(connected(), key=lambda group: -stages[group[0]]):
        after = {reader for node in group for reader in readers[node]}.difference(group)
        latest = min((stages[n] - (n not in supported) for n in after), default=stages[group[0]])
        for node in group:
            stages[node] = latest
    return connected()
