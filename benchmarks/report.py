"""What a suite returns: tables of figures, some with a target."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Figure:
    value: float
    at_least: float | None = None
    at_most: float | None = None
    samples: Sequence[float] = ()

    @classmethod
    def best(
        cls, samples: Sequence[float], *, scale: float, at_most: float | None = None
    ) -> "Figure":
        """The least of some timings. Noise only ever adds time."""
        scaled = [sample * scale for sample in samples]
        return cls(min(scaled), at_most=at_most, samples=scaled)

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return too_low or too_high

    def without_target(self) -> "Figure":
        return Figure(self.value, samples=self.samples)

    def __str__(self) -> str:
        notes = [_rounded(statistics.median(self.samples))] if self.samples else []
        if self.at_least is not None:
            notes.append(f"target {self.at_least:g} or more")
        if self.at_most is not None:
            notes.append(f"target {self.at_most:g} or less")
        if self.missed:
            notes.append("**missed**")
        return _rounded(self.value) + (f" ({', '.join(notes)})" if notes else "")


@dataclass
class Table:
    title: str
    heading: str
    """What the rows are, such as "Model"."""
    rows: dict[str, dict[str, Figure]] = field(default_factory=dict)
    published: bool = True
    """False keeps it off the page: it only checks targets, on figures that another table shows."""

    def without_targets(self) -> "Table":
        rows = {
            name: {column: figure.without_target() for column, figure in row.items()}
            for name, row in self.rows.items()
        }
        return replace(self, rows=rows)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        lines = [[self.heading, *columns], ["---", *["---:"] * len(columns)]]
        for name, row in self.rows.items():
            lines.append([name, *(str(row.get(column, "")) for column in columns)])
        return f"{self.title}:\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def misses(self) -> Iterator[str]:
        for name, row in self.rows.items():
            for column, figure in row.items():
                if figure.missed:
                    yield f"{name}, {column}: {figure}"


def _rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
