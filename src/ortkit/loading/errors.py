"""Refuse a load that would go wrong, and say in the user's terms why one did."""

import re
from collections.abc import Collection
from contextlib import suppress

from ortkit._base.wording import flags, no_such, option, option_name
from ortkit.capi import Api, messages
from ortkit.errors import Error, InvalidGraphError, InvalidProtobufError, OptionError, ProviderError
from ortkit.formats import outline
from ortkit.formats.onnx import AttributeProto, ModelProto, NodeProto
from ortkit.formats.protobuf import Data, MalformedError, Message, TruncatedError, field
from ortkit.loading.job import Job
from ortkit.types import TensorType

_STAND_INS = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "a git-lfs pointer, not the file itself. Run `git lfs pull` in its repository."
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": (
        "a web page. Download the raw file instead of the page that shows it."
    ),
}
_IMPOSTORS = {
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it, or export it to ONNX.",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
    rb"GGUF": "a GGUF file, not an ONNX model.",
    rb"\x89HDF": "an HDF5 file, such as a Keras model. Export it to ONNX.",
    rb"\x80[\x02-\x05]": "a Python pickle, not an ONNX model. Export the model to ONNX.",
    rb'(?s).{4}\x00{4}\{"': "a safetensors file: weights without a graph. Export it to ONNX.",
}


def unknown_name(option: str, kind: str, name: str, known: Collection[str]) -> OptionError:
    """The error for a name in an option that the model does not have. The engine ignores one."""
    error = OptionError(f"{option_name(option)}: {no_such(kind, name, known)}")
    error._unknown = option, name
    return error


def refuse_unknown_dims(job: Job) -> None:
    """Raise unless the model has each dimension that the options fix."""
    tensors = [declared for declared in job.declared.values() if isinstance(declared, TensorType)]
    names = {size for each in tensors for size in each.shape or () if isinstance(size, str)}
    denotations = {word.upper() for each in tensors for word in each.dim_denotations if word}
    for name in job.options.dims:
        if job.declared and name not in names:
            raise unknown_name("dims", "dimension", name, sorted(names))
    for word in job.options.denoted_dims:
        if job.declared and word.upper() not in denotations:
            raise unknown_name("denoted_dims", "denotation", word, sorted(denotations))


def refuse_known_crash(job: Job) -> None:
    _refuse_recursion(job)
    _refuse_absent_tensor(job)


def _refuse_recursion(job: Job) -> None:
    """Older engines overflow their stack on a function that calls itself."""
    if int(job.env.api.release.split(".")[1]) >= 32:
        return
    with job.source.view() as data, suppress(MalformedError):
        if outline.is_ort_format(data) or not Message.of(data).has(ModelProto.functions):
            return
        from ortkit.formats import functions

        if found := functions.recursive(Message.of(data)):
            label = job.original.label
            raise InvalidGraphError(f"The function {found[1]!r} of {label} calls itself.")


def _refuse_absent_tensor(job: Job) -> None:
    """Before 1.12, constant folding reads the tensor inside an `Optional` node that has none."""
    if job.env.api.version >= 12 or job.options.optimize == "none":
        return
    with job.source.view() as data, suppress(MalformedError):
        if any(map(_makes_absent_tensor, outline.every(NodeProto, data))):
            unless = option("optimize", "none")
            job.env.api.require(12, f"An Optional node with no input, unless {unless} is passed,")


def _makes_absent_tensor(node: Message) -> bool:
    if node.text(NodeProto.op_type) != "Optional" or node.text(NodeProto.input):
        return False
    types = (each.child(AttributeProto.tp) for each in node.children(NodeProto.attribute))
    return any(isinstance(outline.parse_type(each), TensorType) for each in types)


def explain(error: Error, job: Job) -> Error:
    """The engine's error with a better message. Its codes drift, so the file is asked first."""
    label = job.original.label
    if messages.says(error, messages.CPU_FALLBACK_FORBIDDEN):
        return ProviderError(
            f"Some nodes of {label} can run only on the CPU, which {option('cpu_fallback', False)} "
            "forbids. Load it without that, and session.placement lists them."
        ).caused_by(error)
    reason = None
    with suppress(OSError, ValueError), job.source.view() as data:
        if damage := _damage(data):
            return InvalidProtobufError(f"{label} is {damage}").caused_by(error)
        reason = _too_new(data, error, job.env.api) or _unknown_op(error)
    reason = reason or missing_locale(error) or re.sub(messages.LOAD_FAILED, "", str(error))
    return type(error)(f"Cannot load {label}: {reason}").caused_by(error)


def failed_download(start: bytes) -> str | None:
    """What a file that starts so is, if it stands in for the one that was meant."""
    return next((what for mark, what in _STAND_INS.items() if re.match(mark, start)), None)


def _damage(data: Data) -> str | None:
    for signature, description in (_STAND_INS | _IMPOSTORS).items():
        if re.match(signature, data[:256]):
            return description
    if outline.is_ort_format(data):
        return None
    if outline.is_plainly_junk(data):
        return "not an ONNX model, or a damaged one."
    again = "Download or copy it again."
    model = Message.of(data)
    try:
        model.check()
    except TruncatedError as cut:
        if data[0] == field(ModelProto.ir_version, 0)[0]:  # as every model starts
            return f"truncated: it has {len(data):,} bytes of at least {cut.needed:,}. {again}"
        return "not an ONNX model."
    except MalformedError:
        return "not an ONNX model, or a damaged one."
    has_graph = model.has(ModelProto.graph)
    if not has_graph and not model.has(ModelProto.ir_version):
        return "not an ONNX model."
    if not has_graph or not model.has(ModelProto.opset_import):
        part = "opset list" if has_graph else "graph"
        return f"truncated, or not a whole ONNX model: it has no {part}. {again}"
    return None


def _too_new(data: Data, error: Error, api: Api) -> str | None:
    newest_opset = messages.says(error, messages.OPSET_TOO_NEW)
    newest_ir = messages.says(error, messages.IR_TOO_NEW)
    if not newest_opset and not newest_ir:
        return None
    ir_version, opsets = outline.versions(data)
    advice = "Use a newer ONNX Runtime, or export the model"
    if newest_opset:
        domain, newest = newest_opset[1] or "ai.onnx", newest_opset[2]
        return (
            f"it uses opset {opsets.get(domain, '?')} of {domain!r}, but ONNX Runtime "
            f"{api.release} supports up to opset {newest}. {advice} with opset {newest} or lower."
        )
    limit = f"up to IR version {newest_ir[1]}" if newest_ir and newest_ir[1] else "only older ones"
    return (
        f"it has IR version {ir_version} (opset {opsets.get('ai.onnx', 'none')}), but ONNX Runtime "
        f"{api.release} reads {limit}. {advice} with a lower IR version and opset."
    )


def missing_locale(error: Error) -> str | None:
    """The engine's own advice names packages that only Ubuntu has."""
    if not (found := messages.says(error, messages.NO_LOCALE)):
        return None
    return (
        f"a StringNormalizer node needs the locale {found[1]!r}, which is not installed. Install "
        "it (on Debian: the package locales, then locale-gen), or export the model with "
        "locale='C.UTF-8'."
    )


def _unknown_op(error: Error) -> str | None:
    if not (found := messages.says(error, messages.OP_UNKNOWN)):
        return None
    reason = (
        f"it uses the operator {found[1]!r}, which the runtime lacks at this opset. Declare it "
        f"with @ortkit.op and pass {option('ops')}, or pass {option('op_libraries')} for a "
        "compiled one."
    )
    # The command registers these by itself.
    if found[1].startswith(("ai.onnx.contrib:", "com.microsoft.extensions:")) and not flags:
        reason += (
            " For this domain's math, text and tokenizer operators, pass ops=ortkit.contrib.OPS."
        )
    return reason
