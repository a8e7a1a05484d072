"""Each result as tables. The command prints them, and importing this lets a notebook show them."""

from collections import Counter
from collections.abc import Iterator

from ortkit._base.display import Section, shows
from ortkit._base.wording import duration
from ortkit.analysis.commands.compare_html import output_rows
from ortkit.analysis.tables.optimize import check_rows, file_rows, quantizing_rows, speed_rows
from ortkit.rewrite.checking import Rewritten
from ortkit.rewrite.quantization.quantize import Quantization
from ortkit.rewrite.specializing.specialize import Specialization

_LISTED = 10


@shows(Quantization)
def quantized(result: Quantization) -> Iterator[Section]:
    before, after = duration(result.seconds_before), duration(result.seconds_after)
    rows = [
        *file_rows(result),
        ("speed", f"{result.speedup:.2f}x: {after} a run, from {before}"),
        ("nodes", f"{len(result.converted):,} in {result.to}"),
        (
            "samples",
            f"{result.calibration_samples} to calibrate, {result.held_out_samples} held out",
        ),
    ]
    yield "Saved", rows
    yield "On the held-out samples", output_rows(result.outputs)
    left = list(result.left_in_float.items())
    rest = Counter(reason for _, reason in left[_LISTED:]).most_common(_LISTED)
    yield "Left in float", left[:_LISTED] + [(f"{count:,} more", reason) for reason, count in rest]


@shows(Specialization)
def specialized(result: Specialization) -> Iterator[Section]:
    changes = [
        f"{result.nodes:,}, from {result.nodes_before:,}",
        *[f"{result.branches:,} If decided"] * bool(result.branches),
        *[f"{len(result.convolutions):,} Conv as Gemm"] * bool(result.convolutions),
    ]
    yield "Saved", [*file_rows(result), ("nodes", "; ".join(changes)), *speed_rows(result)]
    yield "Inputs", [(name, str(kind)) for name, kind in result.inputs.items()]
    yield "Check", check_rows(result)
    yield "For more speed", quantizing_rows(result)


@shows(Rewritten)
def _rewritten(result: Rewritten) -> Iterator[Section]:
    rows = [("model", result.path), *([("weights", result.weights)] if result.weights else [])]
    yield (
        "Saved",
        [*rows, ("size", f"{result.bytes_after:,} bytes"), ("nodes", f"{result.nodes:,}")],
    )
    for title, ports in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        yield title, [(name, str(kind)) for name, kind in ports.items()]
    yield "Check", check_rows(result)
