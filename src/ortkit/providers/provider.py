"""`Provider`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortkit._base import checks
from ortkit._base.files import PathLike, absolute
from ortkit._base.frozen import FrozenMap
from ortkit._base.pickles import public
from ortkit.errors import OptionError
from ortkit.providers import catalogue
from ortkit.runtime.devices import Device


@public
@dataclass(frozen=True, init=False, repr=False)
class Provider:
    """An execution provider with its options, for a session's `providers`.

    `name` is a short or official name in any case, or one of `Runtime.devices`. The short names are
    cpu, cuda, tensorrt, nv_tensorrt_rtx, rocm, migraphx, openvino, directml, coreml, qnn, xnnpack,
    webgpu, azure, dnnl, cann, vitisai and reference. migraphx and plug-ins need runtime 1.23, and
    the WebGPU plug-in 1.24.4.

    Any other keyword is an option of the provider itself, as ONNX Runtime documents it. Some
    providers, WebGPU among them, ignore one that they do not know. These matter to ortkit too:

    - `device_id` chooses the GPU. For DirectML it is the adapter's number in DXGI, 0 by default.
    - `performance_preference` or `device_filter` lets DirectML choose. It does not tell which
      adapter it took, so that session downloads device inputs and gives its outputs on the host.
    - `user_compute_stream` is the address of a CUDA stream to work on. A binding then does not wait
      for the whole GPU before each run.
    - `enable_cuda_graph`, `trt_cuda_graph_enable`, `enable_hip_graph` and `enableGraphCapture` have
      CUDA, TensorRT, ROCm and WebGPU record the first run and replay it. Later runs must have the
      same shapes and outputs, and the same device tensors.
    - CUDA's `gpu_external_*` and `tunable_op_*` are dropped by the C API, so ortkit warns.

    Each DirectML session has its own command queue, so a run waits for the outputs that it leaves
    on the device. DirectML can fuse away an output that an activation also reads: ortkit then
    warns, and loads with `optimize="basic"`. Before runtime 1.23 it cannot tell: `run` raises for
    that output, but a device buffer for it is left as it was.
    """

    name: str
    """The official name, such as "CUDAExecutionProvider"."""
    options: Mapping[str, str]
    """The provider's own options, as text. True is "1", or "true" for OpenVINO and DirectML."""
    optional: bool
    """Whether to leave it out if it is missing or does not start. The reason is logged as INFO."""
    library: Path | None
    """The path of a plug-in provider. A package named `onnxruntime-ep-NAME` needs none."""
    device: Device | None
    """The `Device` that it was made from, if any."""

    def __init__(
        self,
        name: str | Device,
        /,
        *,
        optional: bool = False,
        library: PathLike | None = None,
        **options: str | int | float | PathLike,
    ) -> None:
        if not isinstance(name, str | Device) or not name:
            raise OptionError(f"A provider is a name, a Provider or a Device; got {name!r}.")
        entry = catalogue.look_up(name.provider if isinstance(name, Device) else name)
        self.__dict__.update(
            name=name.provider if isinstance(name, Device) else entry.official,
            options=FrozenMap((key, _as_text(entry, key, value)) for key, value in options.items()),
            optional=bool(optional),
            library=None if library is None else absolute(library),
            device=name if isinstance(name, Device) else None,
        )

    @property
    def _is_reference(self) -> bool:
        """Whether it is ortkit's own, and not a plug-in of the same name."""
        return self.name == catalogue.REFERENCE.official and not (self.library or self.device)

    @property
    def _on_callers_stream(self) -> bool:
        return self.options.get("user_compute_stream", "0") != "0"

    def _replays(self, config: Mapping[str, str]) -> bool:
        """Whether it records a session's first run, and replays that from then on."""
        given = {**config, **self.options}
        switches = catalogue.look_up(self.name).replay_switches
        return any(given.get(key, "").lower() in ("1", "true") for key in switches)

    def __reduce__(self) -> tuple[object, ...]:
        keywords: dict[str, Any] = {"optional": self.optional, "library": self.library}
        keywords |= self.options
        return functools.partial(Provider, **keywords), (self.device or self.name,)

    def __repr__(self) -> str:
        settings = {"optional": self.optional, "library": self.library and str(self.library)}
        shown = {key: value for key, value in settings.items() if value} | dict(self.options)
        keywords = "".join(f", {key}={value!r}" for key, value in shown.items())
        return f"Provider({self.device or catalogue.look_up(self.name).short!r}{keywords})"


def _as_text(entry: catalogue.Entry, key: str, value: object) -> str:
    if entry.spells_booleans and isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return checks.config_value(f"The provider option {key}", value)


def is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping)


def as_provider(value: Any) -> Provider:
    """Also from a (name, options) pair."""
    if is_pair(value):
        if not all(isinstance(key, str) for key in value[1]):
            raise OptionError(f"The names of a provider's options must be text; got {value!r}.")
        return Provider(value[0], **value[1])
    return value if isinstance(value, Provider) else Provider(value)
