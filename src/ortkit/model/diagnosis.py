"""Say in the user's terms why a model did not load."""

from __future__ import annotations

import re

from ortkit._protobuf import Data, MalformedError, Message, TruncatedError
from ortkit.capi import Api
from ortkit.errors import Error, InvalidProtobufError
from ortkit.model import outline
from ortkit.model.source import Source

_IMPOSTORS = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "a git-lfs pointer, not the model itself. Run `git lfs pull` in its repository."
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": (
        "a web page, not a model. Download the raw file instead of the page that shows it."
    ),
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it, or export it to ONNX.",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
    rb"GGUF": "a GGUF file, not an ONNX model.",
    rb"\x89HDF": "an HDF5 file, such as a Keras model. Export it to ONNX.",
    rb"\x80[\x02-\x05]": "a Python pickle, not an ONNX model. Export the model to ONNX.",
    rb'(?s).{4}\x00{4}\{"': "a safetensors file: weights without a graph. Export it to ONNX.",
}
_NEWEST_OPSET = re.compile(r"support for domain (\S*) is till opset (\d+)")
_NEWEST_IR = re.compile(r"max supported IR version: (\d+)|Unknown model file format version")
_UNKNOWN_OP = re.compile(r"(?:Fatal error: )?(\S+?)(?:\(-?\d+\))? is not a registered function/op")


def explain(error: Error, source: Source, api: Api) -> Error:
    """The engine's error with a better message. Its codes drift, so the file is asked first."""
    try:
        with source.view() as data:
            if damage := _damage(data):
                return InvalidProtobufError(f"{source.label} is {damage}").caused_by(error)
            reason = _too_new(data, error.detail or "", api) or _unknown_op(error.detail or "")
    except (OSError, ValueError):
        reason = None
    if reason is None:
        reason = re.sub(
            r"^(Load model from .*? failed|Failed to load model with error): ?", "", str(error)
        )
    return type(error)(f"Cannot load {source.label}: {reason}").caused_by(error)


def _damage(data: Data) -> str | None:
    for signature, description in _IMPOSTORS.items():
        if re.match(signature, data[:256]):
            return description
    if outline.is_ort_format(data):
        return None
    again = "Download or copy it again."
    try:
        numbers = {number for number, _ in Message.of(data).fields()}
    except TruncatedError as cut:
        if data[:1] == b"\x08":  # a model starts with its IR version
            return f"truncated: it has {len(data):,} bytes of at least {cut.needed:,}. {again}"
        return "not an ONNX model."
    except MalformedError:
        return "not an ONNX model, or a damaged one."
    if not numbers & {1, 7}:
        return "not an ONNX model."
    if not {7, 8} <= numbers:
        part = "opset list" if 7 in numbers else "graph"
        return f"truncated, or not a whole ONNX model: it has no {part}. {again}"
    return None


def _too_new(data: Data, detail: str, api: Api) -> str | None:
    newest_opset, newest_ir = _NEWEST_OPSET.search(detail), _NEWEST_IR.search(detail)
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


def _unknown_op(detail: str) -> str | None:
    found = _UNKNOWN_OP.search(detail)
    if not found:
        return None
    contrib = found[1].startswith(("ai.onnx.contrib:", "com.microsoft.extensions:"))
    return (
        f"it uses the operator {found[1]!r}, which the runtime lacks at this opset. Declare it "
        "with @ortkit.op and pass ops=[...], or pass op_libraries=[path] for a compiled one."
        + " For this domain's math, text and tokenizer operators, pass ops=ortkit.contrib.OPS."
        * contrib
    )
