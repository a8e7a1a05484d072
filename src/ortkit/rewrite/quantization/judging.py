"""Hold a converted model against the original, on the samples that calibrated nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ortkit
from ortkit._base.wording import no_such, option
from ortkit.analysis.fidelity import Fidelity, Limits, Meter
from ortkit.rewrite.quantization.samples import Samples, Shelf

Accept = Callable[[dict[str, Any], dict[str, Any]], object]

_DEFAULT_ERROR, _DEFAULT_AGREEMENT = 0.1, 0.99
_NOISE = 1e-4  # sums on several threads, or on a GPU, may be taken in another order
_MARGIN = 0.9
"""The worst of a few samples understates the worst of many, so the search aims a little lower."""


class Judge:
    def __init__(
        self,
        original: ortkit.Session,
        samples: Samples,
        outputs: Sequence[str],
        limits: Limits,
        accept: Accept | None,
        folder: Path,
    ) -> None:
        if unknown := [name for name in outputs if name not in original.outputs]:
            raise ortkit.OptionError(no_such("output", unknown[0], original.outputs))
        self._original, self._samples, self._accept = original, samples, accept
        self._names = outputs or list(original.outputs)
        self._expected, self._order, meter = Shelf(folder), list(samples.held_out), Meter()
        for place, results in samples.results(original, self._order):
            self._expected[place] = expected = self._judged(results)
            meter.add(expected, expected)
        self._usual = meter.usual()
        self.limits = _applicable(limits, meter.result(), accept)
        error, cosine = self.limits.max_error, self.limits.min_cosine
        self._aims = replace(
            self.limits,
            max_error=None if error is None else error * _MARGIN,
            min_cosine=None if cosine is None else 1 - (1 - cosine) * _MARGIN**2,
        )
        self.objection = ""
        """Why the last model that failed did so."""

    def _judged(self, results: Mapping[str, Any]) -> dict[str, Any]:
        return {name: results[name] for name in self._names}

    def passes(self, session: ortkit.Session) -> bool:
        """Stops at the first sample that decides it, and tries that one first the next time."""
        meter, each_sample = Meter(self._usual), replace(self._aims, min_agreement=None)
        for place, results in self._samples.results(session, list(self._order)):
            objection = self._add(meter, place, results)
            if objection or any(each_sample.broken_by(meter.result())):
                self._order.insert(0, self._order.pop(self._order.index(place)))
                self.objection = objection or next(each_sample.broken_by(meter.result()))
                return False
        objection = next(self._aims.broken_by(meter.result()), None)
        self.objection = objection or self.objection
        return not objection

    def varying_output(self) -> str | None:
        """One that the original itself does not repeat."""
        meter = Meter()
        for place, results in self._samples.results(self._original, self._order[:1]):
            meter.add(self._judged(results), self._expected[place])
        found = meter.result().items()
        return next(
            (
                name
                for name, each in found
                if (each.max_error or 0) > _NOISE or each.agreement not in (None, 1)
            ),
            None,
        )

    def measure(self, session: ortkit.Session) -> dict[str, Fidelity]:
        """Of the final file. It fails here only if its results change from run to run."""
        meter, places = Meter(), self._samples.held_out
        objections = [self._add(meter, *each) for each in self._samples.results(session, places)]
        found = meter.result()
        if objection := next(filter(None, [*objections, *self.limits.broken_by(found)]), None):
            raise ortkit.FailError(f"The model was not kept: when it was run again, {objection}.")
        numbers = [self._samples.numbers[place] for place in places]
        return {
            name: each
            if each.worst_sample is None
            else replace(each, worst_sample=numbers[each.worst_sample])
            for name, each in found.items()
        }

    def _add(self, meter: Meter, place: int, results: Mapping[str, Any]) -> str | None:
        actual, expected = self._judged(results), self._expected[place]
        meter.add(actual, expected)
        if self._accept and not self._accept(expected, actual):
            return f"{option('accept')} refuses {self._samples.origins[place]}"
        return None


def _applicable(limits: Limits, outputs: Mapping[str, Fidelity], accept: Accept | None) -> Limits:
    """The default limit, if none was given. One that no output has a figure for would pass all."""
    has_floats = any(each.max_error is not None for each in outputs.values())
    if limits == Limits() and not accept:
        limits = Limits(_DEFAULT_ERROR) if has_floats else Limits(min_agreement=_DEFAULT_AGREEMENT)
    if not has_floats and (limits.max_error is not None or limits.min_cosine is not None):
        raise ortkit.OptionError(
            f"No output is of floats, so none has an error or a cosine. "
            f"Use {option('min_agreement')}."
        )
    if limits.min_agreement is not None and all(
        each.agreement is None for each in outputs.values()
    ):
        raise ortkit.OptionError(
            f"No output has labels or scores of classes to agree on. Use {option('max_error')}."
        )
    return limits
