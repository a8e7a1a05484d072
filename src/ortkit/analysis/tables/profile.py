"""A profile as tables."""

from collections.abc import Iterator, Sequence

from ortkit._base.display import Bar, Row, Section, shows
from ortkit._base.wording import duration, short_provider
from ortkit.analysis.commands.profile import Profile
from ortkit.analysis.trace import NodeTime, OperatorTime, shapes_label


@shows(Profile)
def sections(result: Profile, top: int = 10) -> Iterator[Section]:
    whole, in_nodes = duration(result.run_seconds), duration(result.node_seconds)
    setup = [
        ("library", f"{result.runtime.version}, {result.runtime.path}"),
        ("providers", ", ".join(result.providers)),
        ("threads", str(result.threads)),
        ("runs", f"{result.runs:,}, after {result.warmup:,} to warm up"),
        ("one run", f"{whole} while traced, {in_nodes} of it in nodes"),
    ]
    yield "Runtime", setup
    yield "Inputs", [(name, str(list(shape))) for name, shape in result.shapes.items()]
    if not result.nodes:
        yield "Nodes", [("No node ran.",)]
    operators = [(each.op, f"x{each.calls:,g}") for each in result.operators[:top]]
    yield "By operator", _rows(operators, result.operators)
    nodes = [(" > ".join((*each.inside, each.name)), each.op) for each in result.nodes[:top]]
    yield "By node", _rows(nodes, result.nodes)
    shapes = zip(nodes, map(shapes_label, result.nodes), strict=False)
    yield "Shapes", [(name, label) for (name, _), label in shapes if label]


def _rows(
    labels: Sequence[tuple[str, str]], entries: Sequence[NodeTime | OperatorTime]
) -> Iterator[Row]:
    """One row for each label, and one for all the entries left."""

    for label, entry in zip(labels, entries, strict=False):
        figures = f"{duration(entry.seconds):>7} {entry.share:6.1%}"
        length = entry.share / (entries[0].share or 1)
        yield *label, short_provider(entry.provider), figures, Bar(length)
    if rest := entries[len(labels) :]:
        seconds, share = sum(each.seconds for each in rest), sum(each.share for each in rest)
        yield f"{len(rest):,} more", "", "", f"{duration(seconds):>7} {share:6.1%}"
