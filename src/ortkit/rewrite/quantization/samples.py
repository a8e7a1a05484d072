"""The user's samples, drawn once and kept on disk, because the search goes over them many times."""

import pickle
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit.analysis.inputs.samples import origin_of

Values = dict[str, Any]

FEWEST, ADVISED = 8, 32
_MOST_READ = 10_000


class Shelf:
    """Dictionaries of values, each in a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir()

    def __setitem__(self, place: int, values: Mapping[str, Any]) -> None:
        (self._folder / str(place)).write_bytes(pickle.dumps(dict(values)))

    def __getitem__(self, place: int) -> Values:
        values: Values = pickle.loads((self._folder / str(place)).read_bytes())
        return values

    def bytes_of(self, place: int) -> int:
        return (self._folder / str(place)).stat().st_size


class Samples:
    """A fair draw of up to `most`, as files are often sorted: half to calibrate, half to check.

    A sample is known by its place on the shelf. `numbers` has its place in the caller's series.
    """

    def __init__(self, given: Iterable[Mapping[str, Any]], most: int, folder: Path) -> None:
        if isinstance(given, Mapping | str | bytes | np.ndarray) or not isinstance(given, Iterable):
            checks.refuse("samples", "an iterable of feeds, each a dictionary of inputs", given)
        self.feeds, self.numbers, self.origins = Shelf(folder), dict[int, int](), dict[int, str]()
        chance = random.Random(0)
        for number, feed in enumerate(islice(given, max(most, _MOST_READ))):
            _check(origin := origin_of(feed, number), feed)
            if (place := number if number < most else chance.randrange(number + 1)) < most:
                self._keep(place, feed, origin)
                self.numbers[place], self.origins[place] = number, origin
        count = len(self.numbers)
        if count < FEWEST:
            raise ortkit.InputError(
                f"There are too few samples to calibrate on some and check on others: {count}. "
                f"The least is {FEWEST}, and {ADVISED} are advised. Each feed counts as one."
            )
        if count < ADVISED:
            warnings.warn(
                f"With only {count} samples, the error on other inputs may be well above the one "
                f"that is reported. Give {ADVISED} or more.",
                stacklevel=3,
            )
        places = chance.sample(range(count), count)
        self.calibration, self.held_out = places[: count // 2], places[count // 2 :]

    def _keep(self, place: int, feed: Mapping[str, Any], origin: str) -> None:
        try:
            self.feeds[place] = feed
        except (TypeError, pickle.PicklingError) as error:
            raise ortkit.InputError(
                f"Samples wait on disk, but {origin} cannot be stored ({error}). Give numpy arrays."
            ) from None

    def results(
        self, session: ortkit.Session, places: Iterable[int]
    ) -> Iterator[tuple[int, Values]]:
        for place in places:
            try:
                yield place, session.run(self.feeds[place])
            except ortkit.Error as error:
                error.add_note(f"The feed is {self.origins[place]}.")
                raise


def _check(origin: str, feed: Any) -> None:
    if not isinstance(feed, Mapping):
        checks.refuse(origin, "a dictionary of inputs", feed)
    for name, value in feed.items():
        try:
            values = np.asarray(value)
        except (TypeError, ValueError):  # a ragged sequence, say, which the run will judge
            continue
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise ortkit.InputError(
                f"The input {name!r} has NaN in {origin}, which cannot calibrate. Leave it out."
            )
