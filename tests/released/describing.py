"""All that a program can see of an object, as JSON. Nothing private is read."""

import enum
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from released.releases import public_classes
from released.samples import X, run_op

import ortkit
import ortkit.contrib
from ortkit import analysis, compat, scoring

_CHANGING = {"data_ptr", "placement", "profiling_start_ns"}
_GETTERS = {
    *("numpy", "to_dense", "values", "indices", "inner", "outer", "shape", "dense_shape", "format"),
    *("data_type", "device_name", "device_id", "device_type", "device_vendor_id"),
    *("device_mem_type", "has_providers", "is_tensor", "as_sparse_tensor", "as_coo_view"),
    *("get_inputs", "get_outputs", "get_overridable_initializers", "get_modelmeta", "get_nodes"),
    *("get_providers", "get_provider_options", "get_session_options", "get_parameters"),
    *("get_adapter_version", "get_model_version"),
}
# The cache key and the scoring fingerprint hold these reprs.
_HASHED = ortkit.Op | ortkit.Provider | analysis.ModelSpec | scoring.ReadOptions


def observe(name, value, folder):
    """What the sample of this name holds, and what it does in use."""
    kind = name.split()[0].removeprefix("ortkit.")
    # What `before` returns is only for a Session to open.
    seen = {} if kind == "Graph.before" else {"value": describe(value)}
    used = _use(kind, value, folder / "model.onnx")
    return seen if used is None else seen | {"in use": describe(used)}


def _use(kind, value, model):
    match kind:
        case "Session":
            return value.run(dict.fromkeys(value.inputs, X))
        case "Function":
            return value(X)
        case "Graph" | "Graph.before":
            return ortkit.Session(value).run({"raw": X})
        case "Op":
            return run_op(value)
        case "contrib.OPS":
            return any(value is op for op in ortkit.contrib.OPS)
        case "LoraAdapter":
            return _use("RunOptions", ortkit.RunOptions(adapters=value), model)
        case "RunOptions":
            return ortkit.Session(model).run({"x": X}, options=value)
        case "PrepackedWeights":
            return ortkit.Session(model, prepacked=value).run({"x": X})
        case "compat.InferenceSession":
            first = value.run(None, {"x": X})
            value.set_providers(value.get_providers())  # loads it again, from what it has kept
            return first, value.run(None, {"x": X})
        case "compat.SessionOptions":
            session = compat.InferenceSession(model, value)
            entry = value.get_session_config_entry("key")
            return session.run(None, {"x": X}), session.get_inputs(), entry
        case "compat.ModelCompiler":
            return ortkit.Session(value.compile_to_bytes()).run({"x": X})
        case "compat.LoraAdapter":
            options = compat.RunOptions()
            options.add_active_adapter(value)
            return compat.InferenceSession(model).run(None, {"x": X}, options)
        case "compat.OrtMemoryInfo":
            return compat.OrtValue.ortvalue_from_shape_and_type([1], np.int8, memory_info=value)
    return None


def describe(value):
    match value:
        case enum.Enum():
            return _classes(value) | {"name": value.name, "value": value.value}
        case None | bool() | int() | float() | str():
            return value
        case bytes() | np.dtype() | np.generic():
            return repr(value)
        case Path():
            return {"path": str(value)}
        case np.ndarray():
            return {"array": f"{value.dtype}{list(value.shape)} {value.tolist()}"}
        case Mapping():
            return {"items": [[key, describe(item)] for key, item in value.items()]}
        case list():
            return {"list": [*map(describe, value)]}
        case tuple() if type(value) is tuple:
            return [*map(describe, value)]
        case ortkit.Runtime():
            return _classes(value) | {"the default one": value is ortkit.load_runtime()}
        case Exception():
            builtin = [base for base in type(value).__mro__[:-3] if base.__module__ == "builtins"]
            held = {
                name: describe(getattr(value, name, None)) for name in ("args", "code", "detail")
            }
            return _classes(value) | {f"is {base.__name__}": True for base in builtin} | held
    seen = _classes(value) | _attributes(value)
    if isinstance(value, _HASHED):
        seen["repr"] = repr(value)
    return seen


def _classes(value):
    return {
        f"is {name}": True for name, kind in public_classes().items() if isinstance(value, kind)
    }


def _attributes(value):
    # A field that is newer than the pickle must have a default.
    assert all(hasattr(value, name) for name in getattr(value, "__dataclass_fields__", ()))
    seen = {}
    for name in dir(value):
        if name.startswith("_") or name.isupper() or name in _CHANGING:
            continue
        try:
            member = getattr(value, name)
            if not callable(member):
                seen[name] = describe(member)
            elif name in _GETTERS:
                seen[f"{name}()"] = describe(member())
        except (ortkit.Error, AttributeError, RuntimeError):
            pass  # not of this object, as `numpy()` is not of a sparse value
    return seen


def losses(then, now, at=""):
    """Where `now` differs from `then`. An object may have gained attributes."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from losses(then[key], now.get(key, "<absent>"), f"{at}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from losses(*pair, f"{at}/{index}")
    elif type(then) is not type(now) or then != now:
        yield f"{at}: {then!r} has become {now!r}"
