"""Make a model faster and smaller, within an error that the user states and ortkit measures."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal, TypeVar, get_args

import onnx_ir as ir

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.wording import listing, option
from ortkit.analysis.fidelity import Fidelity, Limits
from ortkit.analysis.timing import Progress, race
from ortkit.rewrite import workshop
from ortkit.rewrite.checking import drafting
from ortkit.rewrite.editing import Editor, key_of, label_of
from ortkit.rewrite.quantization import search
from ortkit.rewrite.quantization.convolutions import Convolutions
from ortkit.rewrite.quantization.halves import Halves
from ortkit.rewrite.quantization.judging import Accept, Judge
from ortkit.rewrite.quantization.layers import FEWEST_WEIGHTS, Layer, Recipe
from ortkit.rewrite.quantization.matmuls import Int4MatMuls, Int8MatMuls
from ortkit.rewrite.quantization.observing import observe
from ortkit.rewrite.quantization.samples import FEWEST, Samples
from ortkit.rewrite.quantization.tables import Tables
from ortkit.rewrite.workshop import Workshop

T = TypeVar("T")
Target = Literal["int8", "int4", "float16"]

_RECIPES: dict[str, tuple[type[Recipe], ...]] = {
    "int8": (Convolutions, Int8MatMuls, Tables),
    "int4": (Int4MatMuls, Tables),
    "float16": (Halves,),
}
_QUANTIZED_OPS = (
    "Quantize",
    "Dequantize",
    "QLinear",
    "Integer",
    "NBits",
    "Bnb4",
    "QGemm",
    "QAttention",
)
_CLEAR_GAIN = 1.05
_RACE_SECONDS = 1.0


@dataclass(frozen=True)
class Quantization:
    """What `quantize` wrote, and what that gained and cost."""

    path: str
    """The file that was written."""
    weights: str | None
    """The file of external data beside it, if it has over 1 GiB of weights."""
    to: Target
    """The type that was asked for: "int8", "int4" or "float16"."""
    bytes_before: int
    """The size of the original."""
    bytes_after: int
    """The size of the new model."""
    seconds_before: float
    """The original's median time for one held-out sample, with both models taking turns."""
    seconds_after: float
    """The new model's median time for that sample."""
    speedup: float
    """How many times as fast the new model is."""
    outputs: dict[str, Fidelity]
    """How near each output of the written file is to the original's, on the held-out samples."""
    calibration_samples: int
    """How many samples were used to calibrate."""
    held_out_samples: int
    """How many other samples the result was checked on."""
    converted: tuple[str, ...]
    """The names of the nodes that were converted."""
    left_in_float: dict[str, str]
    """For each node that might have been converted: why it was not."""


def quantize(
    model: Any,
    output: PathLike,
    samples: Iterable[Mapping[str, Any]],
    *,
    to: Target = "int8",
    max_error: float | None = None,
    min_cosine: float | None = None,
    min_agreement: float | None = None,
    accept: Accept | None = None,
    outputs: str | Sequence[str] = (),
    max_samples: int = 128,
    progress: Progress | None = None,
    **options: Any,
) -> Quantization:
    """Write a copy of the model in which every layer that the limits allow has fewer bits.

    `samples` are real feeds: half of them calibrate, and the others check. Each of `outputs`, or of
    all, must meet every limit that is given, or else `max_error=0.1`. `accept(expected, actual)` is
    a limit of your own: it gets both models' outputs for one sample, and must be true for each.

    `model` is whatever `Session` takes, and so are the options `providers`, `threads`, `runtime`,
    `ops`, `op_libraries`, `dims` and `external_data`. If no copy meets the limits, or it is neither
    faster nor smaller, nothing is written and FailError says why.

    - Up to `max_samples` are drawn at random from the first 10,000, and wait on disk beside the
      output. Fewer than 8, or one with NaN, are refused, and fewer than 32 get a warning.
    - Only `min_agreement` and `accept` judge integers and strings. If no output is of floats, the
      default is `min_agreement=0.99`.
    - The search tries all layers, then orders them by their error for what they save, and bisects
      for at most 24 trials. It aims a tenth below the limit on the error.
    - Layers in subgraphs are converted if a sample reaches them. One of fewer than 1,024 weights is
      left alone. Between convolutions, only Relu, Add and MaxPool stay in 8 bits.
    - "int4" needs a `max_error` of 0.3 or so for a small model.
    - With "float16", a node stays in float32 if its numbers pass half of that type's range, if a
      constant would vanish, or if it only computes sizes and positions. A CPU shows less error than
      a GPU will, so give the `providers` that will run the file.
    - A weight that is also listed as an input becomes a constant. A model that is already
      quantized, or has sparse weights, is refused.

    It needs ONNX Runtime 1.23, and free disk space of about twice the model's size.
    """
    path, limits = checks.path("output", output), Limits(max_error, min_cosine, min_agreement)
    checks.one_of(get_args(Target))("to", to)
    checks.optional(checks.function)("accept", accept)
    names = checks.tuple_of(checks.text)("outputs", outputs)
    most = checks.integer(FEWEST)("max_samples", max_samples)
    tell = checks.optional(checks.function)("progress", progress) or (lambda *_: None)

    tell("loading", 0)
    with workshop.opened(model, path, options, simplify=True) as shop, shop.original() as original:
        _refuse_quantized(shop.model)
        drawn = Samples(samples, most, shop.folder / "samples")
        tell("running the original", 0.05)
        judge = Judge(original, drawn, names, limits, accept, shop.folder / "expected")
        recipes = [recipe(shop) for recipe in _RECIPES[to]]
        layers = _plan(shop, recipes, drawn, tell)
        chosen = _search(shop, recipes, layers, judge, tell)

        tell("checking and timing the file", 0.9)
        with drafting(shop, _converted(shop, recipes, chosen), path) as draft:
            found = judge.measure(draft.session)
            before, after = _times(drawn, original, draft.session)
            shrunk = draft.size / shop.original_bytes
            _require_a_gain(before / after, shrunk, len(chosen), len(layers))

    labels = {key_of(node): label_of(node) for node in shop.model.graph.all_nodes()}
    left = {key: reason for recipe in recipes for key, reason in recipe.refused.items()}
    left |= dict.fromkeys(_keys(layers) - _keys(chosen), "it would cost too much accuracy")
    return Quantization(
        path=str(path),
        weights=draft.weights,
        to=to,
        bytes_before=shop.original_bytes,
        bytes_after=draft.size,
        seconds_before=before,
        seconds_after=after,
        speedup=before / after,
        outputs=found,
        calibration_samples=len(drawn.calibration),
        held_out_samples=len(drawn.held_out),
        converted=tuple(label for key, label in labels.items() if key in _keys(chosen)),
        left_in_float={label: left[key] for key, label in labels.items() if key in left},
    )


def _refuse_quantized(model: ir.Model) -> None:
    ops = {node.op_type for node in model.graph.all_nodes()}
    if found := sorted(op for op in ops if any(part in op for part in _QUANTIZED_OPS)):
        raise ortkit.InputError(
            f"The model is already quantized: it has {listing(found)}. "
            "Start from its float32 original."
        )


def _plan(
    shop: Workshop, recipes: Sequence[Recipe], samples: Samples, tell: Progress
) -> list[Layer]:
    watches = [watch for recipe in recipes for watch in recipe.watches]
    places = _telling(samples.calibration, len(samples.calibration), tell, "calibrating", 0.15)
    observe(shop, watches, lambda session: samples.results(session, places))
    planned = (layer for recipe in recipes for layer in recipe.plan())
    if layers := list(_telling(planned, len(watches) + 1, tell, "converting weights", 0.4)):
        return layers
    reasons = sorted({reason for recipe in recipes for reason in recipe.refused.values()})
    raise ortkit.InputError(
        f"The model has no layer that can be converted: {'; '.join(reasons[:3])}."
        if reasons
        else f"The model has no layer to convert. It takes {FEWEST_WEIGHTS:,} float32 weights in a "
        "MatMul, Gemm or embedding table, or for int8 a Conv; weights of other types stay."
    )


def _telling(
    items: Iterable[T], count: int, tell: Progress, what: str, start: float
) -> Iterator[T]:
    """Each such stage is a quarter of the whole."""
    for done, item in enumerate(items):
        tell(what, start + 0.25 * min(done / count, 1))
        yield item


def _search(
    shop: Workshop, recipes: Sequence[Recipe], layers: list[Layer], judge: Judge, tell: Progress
) -> list[Layer]:
    trials = _telling(range(search.MOST_TRIALS), search.MOST_TRIALS, tell, "choosing layers", 0.65)

    def passes(chosen: list[Layer]) -> bool:
        next(trials)
        with shop.session(_converted(shop, recipes, chosen)) as session:
            return judge.passes(session)

    if chosen := search.choose(layers, passes):
        return chosen
    if name := judge.varying_output():
        raise ortkit.FailError(
            f"Nothing was written, because the original's own output {name!r} changes from run to "
            f"run, as it does after a random node. Judge the others with {option('outputs')}."
        )
    raise ortkit.FailError(
        f"Nothing was written, because the tolerance cannot be met. Even with one layer converted, "
        f"{judge.objection}. The search aims a tenth below the error that you allow. Loosen the "
        f"limit, or choose the outputs that matter with {option('outputs')}."
    )


def _keys(layers: Iterable[Layer]) -> set[str]:
    return {key for layer in layers for key in layer.keys}


def _converted(shop: Workshop, recipes: Sequence[Recipe], chosen: Collection[Layer]) -> ir.Model:
    editor = Editor(shop.model)
    for recipe in recipes:
        recipe.apply(editor, _keys(chosen))
    return editor.finished()


def _times(samples: Samples, original: ortkit.Session, saved: ortkit.Session) -> list[float]:
    """On a sample of the middle size, so that both do the same work in every turn."""
    by_size = sorted(samples.held_out, key=samples.feeds.bytes_of)
    feed = samples.feeds[by_size[len(by_size) // 2]]
    calls = {"before": lambda: original.run(feed), "after": lambda: saved.run(feed)}
    return list(map(median, race(calls, seconds=_RACE_SECONDS).values()))


def _require_a_gain(speedup: float, size: float, converted: int, layers: int) -> None:
    if speedup < _CLEAR_GAIN and size * _CLEAR_GAIN > 1:
        held_back = f" The tolerance allowed {converted} of {layers} layers." * (converted < layers)
        raise ortkit.FailError(
            f"Nothing was written, because the result is neither faster nor smaller: {speedup:.2f} "
            f"times the speed, and {size:.0%} of the size.{held_back}"
        )
    if speedup * _CLEAR_GAIN < 1:
        warnings.warn(
            f"The new model is smaller, but slower here: {speedup:.2f} times the original's speed.",
            stacklevel=3,
        )
