"""The official way with providers: warn about one that cannot be had, and go on without it."""

import warnings
from collections.abc import Sequence
from typing import Any

import ortkit
from ortkit.capi.cdata import c_pairs, decode
from ortkit.compat.runtime import get_all_providers, get_available_providers

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_HAS_STREAM = "has_user_compute_stream"  # without it, the stream is not read
_UNREPORTED = (
    "enable_cuda_graph",
    "gpu_external_alloc",
    "gpu_external_free",
    "gpu_external_empty_cache",
)
"""CUDA's options that the official package lists, and the C API does not."""
Requests = dict[str, dict[str, str]]
"""Each provider's options, in order of preference."""


def check_and_normalize_provider_args(
    providers: Any, provider_options: Any, available_provider_names: Sequence[str]
) -> tuple[list[str], list[dict[str, str]]]:
    """The names, each once, and the options of each as text."""
    asked: Requests = {}
    for name, options in _pairs(providers, provider_options):
        if name not in available_provider_names:
            warnings.warn(
                f"Specified provider '{name}' is not in available provider names. "
                f"Available providers: '{', '.join(available_provider_names)}'",
                stacklevel=2,
            )
        if name in asked:
            warnings.warn(f"Duplicate provider '{name}' encountered, ignoring.", stacklevel=2)
        asked.setdefault(name, {str(key): str(value) for key, value in options.items()})
    return list(asked), list(asked.values())


# Its official home, for pickles to name.
check_and_normalize_provider_args.__module__ = "ortkit.compat.capi.onnxruntime_inference_collection"


def _pairs(providers: Any, options: Any) -> list[tuple[str, dict[Any, Any]]]:
    if providers is None:
        return []
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise ValueError("'providers' should be a sequence.")
    pairs: list[Any]
    if options is None:
        pairs = [(each, {}) if isinstance(each, str) else each for each in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        raise ValueError("'providers' and 'provider_options' should be sequences of one length.")
    for pair in pairs:
        match pair:
            case tuple((str(), dict())):
                continue
        raise ValueError(f"A provider is a name with a dictionary of options; got {pair!r}.")
    return pairs


def available_among(providers: Any, provider_options: Any, *, fall_back: bool) -> Requests:
    available = get_available_providers()
    names, options = check_and_normalize_provider_args(providers, provider_options, available)
    unknown = set(names).difference(available, get_all_providers())
    if unknown and not fall_back:
        raise RuntimeError(f"Unknown Provider Type: {min(unknown)}")
    return {name: own for name, own in zip(names, options, strict=True) if name in available}


def accelerators(asked: Requests, *, fall_back: bool) -> list[ortkit.Provider]:
    """Those before the CPU, which leaves no node to any after it."""
    names = [*asked, CPU]
    return [
        ortkit.Provider(name, optional=fall_back, **dict[str, Any](asked[name]))
        for name in names[: names.index(CPU)]
    ]


def active(session: ortkit.Session, asked: Requests) -> Requests:
    """What `get_provider_options` reports. Warns about those that did not start."""
    names = [*asked, CPU]
    before, after = names[: names.index(CPU)], names[names.index(CPU) :]
    for name in before:
        if name not in session.providers:
            warnings.warn(
                f"{name} did not start; falling back to {list(session.providers)}. "
                "Pass enable_fallback=False to see why.",
                stacklevel=2,
            )
    found: Requests = {name: {} for name in (*session.providers, *after)} | {
        each.name: dict(each.options)
        for each in session.options.providers
        if isinstance(each, ortkit.Provider) and each.name in session.providers
    }
    if CUDA in session.providers:
        found[CUDA] = _cuda_options(session.runtime, found[CUDA])
    for name in (CUDA, "TensorrtExecutionProvider"):
        if name in found:
            found[name].setdefault("device_id", "0")
    return found


def _cuda_options(runtime: ortkit.Runtime, given: dict[str, str]) -> dict[str, str]:
    """With the provider's defaults, and as it spells each value."""
    api, checked = runtime.api, runtime.api.checked
    try:
        with api.owning(checked.CreateCUDAProviderOptions()) as options:
            checked.UpdateCUDAProviderOptions(options, *c_pairs({_HAS_STREAM: "0"} | given))
            allocator = checked.GetAllocatorWithDefaultOptions()
            text = checked.GetCUDAProviderOptionsAsString(options, allocator)
            pairs = [each.split("=", 1) for each in decode(text).split(";") if each]
            checked.AllocatorFree(allocator, text)
    except ortkit.Error:  # a plug-in has no such options
        return given
    return dict.fromkeys(_UNREPORTED, "0") | given | dict(pairs)
