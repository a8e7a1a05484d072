"""Choose the layers to convert: all that the limits allow, the cheapest in error first."""

from collections.abc import Callable, Sequence

from ortkit.rewrite.quantization.layers import Layer

MOST_TRIALS = 24


def choose(layers: Sequence[Layer], passes: Callable[[list[Layer]], bool]) -> list[Layer]:
    """Try all, and then ever smaller runs of those that failed, on top of those that passed.

    That is a bisection which goes on past the layer at fault, since its own error may have hidden
    how much the model depends on it.
    """
    weights, work = (
        sum(each.weights for each in layers) or 1,
        sum(each.work for each in layers) or 1,
    )

    def price(layer: Layer) -> float:
        return layer.error**2 / (layer.weights / weights + layer.work / work + 1e-12)

    chosen: list[Layer] = []
    trials = 0

    def take(run: list[Layer], *, known_to_fail: bool = False) -> bool:
        """Add what passes of the run. True if that is all of it."""
        nonlocal trials
        if trials == MOST_TRIALS:
            return False
        trials += not known_to_fail
        if not known_to_fail and passes(chosen + run):
            chosen.extend(run)
            return True
        if half := len(run) // 2:
            take(run[half:], known_to_fail=take(run[:half]))
        return False

    take(sorted(layers, key=price))
    return chosen
