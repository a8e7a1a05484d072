"""Look for the cause of a failed load, where that takes more than reading the engine's message.

The search makes further loads. They call none of the user's Python code and write no file, and
once they have taken long, the message goes out with what is known by then.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from ortkit._base.wording import flags, listing, option, printable
from ortkit._native import COMPILED
from ortkit.capi import messages
from ortkit.errors import (
    Error,
    InvalidProtobufError,
    LoadCancelledError,
    ProviderError,
    UnsupportedError,
)
from ortkit.formats import outline
from ortkit.formats.onnx import NodeProto
from ortkit.formats.protobuf import Message
from ortkit.loading import external
from ortkit.loading.culprit import Culprit, Trials
from ortkit.loading.job import Create, Job
from ortkit.ops.stand_in import stand_ins
from ortkit.options.session_options import Optimize
from ortkit.providers.provider import Provider
from ortkit.types import TensorType, elements

_LEVELS: tuple[Optimize, ...] = ("none", "basic", "extended", "layout", "all")
_SPARE_SECONDS = 2
"""What a search may take beyond the time of the load that failed."""
_WRITES_CONTEXT = "ep.context_enable"
_EXPLAINED = (InvalidProtobufError, LoadCancelledError, ProviderError, UnsupportedError)
_FAULTS_OF_A_NODE = (
    messages.NO_KERNEL,
    messages.TYPE_REFUSED,
    messages.NOT_IN_OPSET,
    messages.SHAPES_REFUSED,
)


def diagnosed(error: Error, job: Job, create: Create, seconds: float) -> Error:
    """The error of a load that took `seconds`, with its cause and remedy if they are found. It
    keeps its class."""
    if isinstance(error, _EXPLAINED) or messages.says(error, messages.NOTHING_COMPILED):
        return error
    # By this thread's own clock, so that a busy machine gives the same message.
    deadline = time.thread_time() + seconds + _SPARE_SECONDS

    def in_time() -> bool:
        return time.thread_time() < deadline

    # Whatever goes wrong in the search must not take the place of the engine's error.
    with suppress(Exception):
        if fault := external.fault_in_files(job):
            return type(error)(f"Cannot load {job.original.label}. {fault}").caused_by(error)
        job = _without_effects(job)
        if reason := _bad_node(error, job, create, in_time):
            message = f"Cannot load {job.original.label}: {reason}"
            return type(error)(message).caused_by(error)
        if level := _level_that_loads(error, job, create, in_time):
            advice = (
                "The engine's optimiser causes this, and may have made any node that it names. "
                f"The model loads with {option('optimize', level)}."
            )
            error.args = (f"{error}\n{advice}",)
    return error


def _without_effects(job: Job) -> Job:
    options = job.options.replace(
        ops=stand_ins(job.options.ops),
        config={key: each for key, each in job.options.config.items() if key != _WRITES_CONTEXT},
        threads=1,
        thread_hooks=None,
        prepacked=None,
        profile=None,
        save_optimized=None,
        log_level="fatal",
    )
    return job._replace(options=options, save_to=None)


def _level_that_loads(
    error: Error, job: Job, create: Create, in_time: Callable[[], bool]
) -> Optimize | None:
    """The highest below the one that failed."""
    level, providers = job.options.optimize, job.options.providers
    if providers != "auto":  # a PythonProvider is the user's code
        providers = tuple(each for each in providers if isinstance(each, Provider))

    def loads(level: Optimize) -> bool:
        options = job.options.replace(optimize=level, providers=providers)
        with suppress(Error):
            create(job._replace(options=options)).handle.close()
            return True
        return False

    if level == "none" or messages.says(error, messages.LOAD_FAILED):  # nothing was optimised
        return None
    # If it loads this time, then the fault lay in what is left out now, or it has passed.
    if not loads("none") or loads(level):
        return None
    between = reversed(_LEVELS[1 : _LEVELS.index(level)])
    return next((each for each in between if in_time() and loads(each)), "none")


def _bad_node(error: Error, job: Job, create: Create, in_time: Callable[[], bool]) -> str | None:
    if not (phrase := next((p for p in _FAULTS_OF_A_NODE if messages.says(error, p)), None)):
        return None
    with job.source.flattened().view() as data:
        if outline.is_ort_format(data):
            return None
        trials = Trials(job, data, create, phrase, in_time)
        if not (culprit := trials.culprit(str(error.detail))):
            return None
        if phrase == messages.NO_KERNEL:
            # Another provider may have a kernel for what the CPU fails at first.
            if not job.options._on_cpu_only and culprit.error.detail != error.detail:
                return None
            return " ".join(_no_kernel(error, culprit, trials, job))
        return " ".join(_refused(culprit, trials, phrase))


def _no_kernel(error: Error, culprit: Culprit, trials: Trials, job: Job) -> Iterator[str]:
    yield f"the CPU has no kernel for {_described(culprit)}."
    op, lacking, blamed = _op(culprit.node), _lacking(culprit.error), _lacking(error)
    if lacking not in ("", op):
        yield f"The engine builds {op} from other operators, and lacks one for {lacking}."
    if blamed not in ("", lacking):  # the optimiser has fused the culprit, or dropped it
        yield f"Once optimised, the model fails at a node of {blamed}."
    if not (remedies := list(_other_types(culprit, trials) or _other_opset(culprit, trials))):
        remedies = [f"It may need another provider: see {option('providers')}."]
    yield from remedies
    if _reference_may_help(culprit, job):
        both = "--provider cpu --provider reference" if flags else "providers=['cpu', 'reference']"
        yield f"With {both}, such nodes run in onnx.reference, slowly."
    domain = culprit.node.text(NodeProto.domain)
    yield (
        f"Or write {op} in Python, for every type that the model's {op} nodes get, with "
        f"@ortkit.op({domain!r}, ...), and pass {option('ops')}."
    )


def _lacking(error: Error) -> str:
    found = messages.says(error, messages.NO_KERNEL)
    return found[1] if found else ""


def _reference_may_help(culprit: Culprit, job: Job) -> bool:
    """It runs ONNX's own operators, on tensors."""
    return (
        COMPILED
        and job.env.api.version >= 23
        and not any(job.options._in_python)
        and culprit.node.text(NodeProto.domain) in ("", "ai.onnx", "ai.onnx.ml")
        and all(isinstance(each, TensorType) for each in culprit.inputs.values())
    )


def _refused(culprit: Culprit, trials: Trials, phrase: str) -> Iterator[str]:
    said = messages.says(culprit.error, f"(?:{phrase}).*")
    yield f"the engine refuses {_described(culprit)}."
    if said:
        yield messages.plain_message(said[0]).rstrip(".") + "."
    if phrase == messages.TYPE_REFUSED:
        yield from _other_types(culprit, trials)
    if phrase != messages.SHAPES_REFUSED:
        yield from _other_opset(culprit, trials)


def _other_types(culprit: Culprit, trials: Trials) -> list[str]:
    swaps = trials.other_types(culprit).items()
    if not (takes := "; ".join(f"{', '.join(new)} in place of {old}" for old, new in swaps)):
        return []
    return [f"It takes {takes}. Export the model with such a type, or put a Cast around the node."]


def _other_opset(culprit: Culprit, trials: Trials) -> list[str]:
    ours, other = trials.opsets.get("ai.onnx"), trials.other_opset(culprit)
    if other in (None, ours):
        return []
    return [f"The node loads at opset {other}, and the model has {ours}: export it for {other}."]


def _described(culprit: Culprit) -> str:
    places = "".join(f", inside {_named(outer)}" for outer in reversed(culprit.within))
    # The engine gives an unknown rank as that of a scalar.
    inputs = [
        f"{name!r} ({elements.matching(each.dtype).name if _shapeless(each) else each})"
        for name, each in list(culprit.inputs.items())[:12]
    ]
    return _named(culprit.node) + places + (f". It gets {', '.join(inputs)}" if inputs else "")


def _shapeless(declared: object) -> bool:
    return isinstance(declared, TensorType) and not declared.shape


def _named(node: Message) -> str:
    if name := node.text(NodeProto.name):
        return f"the {_op(node)} node {name!r}"
    outputs = (each.decode() for each in node.children(NodeProto.output))
    return f"the {_op(node)} node that makes {listing(filter(None, outputs), 3)}"


def _op(node: Message) -> str:
    return printable(node.text(NodeProto.op_type))
