"""What ortkit knows of each provider, from its documentation."""

from typing import Literal, NamedTuple

_SUFFIX = "ExecutionProvider"
_OWN_BUILD = "a build of ONNX Runtime that includes it"


class Entry(NamedTuple):
    short: str
    stem: str
    """The official name, less "ExecutionProvider"."""
    install: str = _OWN_BUILD
    route: Literal["by_name", "options_object", "openvino", "directml"] = "by_name"
    key: str = ""
    """What the route calls it, where that is not `stem`."""
    device: str = ""
    """The name of its tensors' device, if it has memory of its own."""
    memory: str = ""
    """The engine's name for that memory."""
    since: int = 0
    """The first version of the C API that adds it by name."""
    needs: str = ""
    """What it may still lack once its package is installed."""
    spells_booleans: bool = False
    """Whether it takes only "true" and "false". Others take only "1" and "0", or either."""
    replay_switches: tuple[str, ...] = ()
    """The options and config keys that make it record its first run, and replay it from then on."""

    @property
    def official(self) -> str:
        return self.stem + _SUFFIX


CPU = Entry("cpu", "CPU")
REFERENCE = Entry("reference", "Reference")
"""ortkit's own, written in Python. The engine's routes do not add it."""
_NVIDIA = "onnxruntime-gpu[cuda,cudnn], and NVIDIA's driver"
_TENSORRT = f"tensorrt<11, {_NVIDIA}"  # the provider links to libnvinfer.so.10
_GRAPHICS = "a Vulkan, Direct3D 12 or Metal driver"
_ENTRIES = (
    CPU,
    Entry(
        "cuda",
        "CUDA",
        _NVIDIA,
        "options_object",
        device="cuda",
        memory="Cuda",
        needs=_NVIDIA,
        replay_switches=("enable_cuda_graph",),
    ),
    Entry(
        "tensorrt",
        "Tensorrt",
        _TENSORRT,
        "options_object",
        device="cuda",
        memory="Cuda",
        needs=_TENSORRT,
        replay_switches=("trt_cuda_graph_enable",),
    ),
    Entry(
        "nv_tensorrt_rtx",
        "NvTensorRTRTX",
        "onnxruntime-ep-nv-tensorrt-rtx",
        key="NvTensorRtRtx",
        since=22,
    ),
    Entry(
        "rocm",
        "ROCM",
        "AMD's onnxruntime-rocm",
        "options_object",
        device="rocm",
        memory="Hip",
        needs="ROCm",
        replay_switches=("enable_hip_graph",),
    ),
    Entry(
        "migraphx",
        "MIGraphX",
        "AMD's onnxruntime-migraphx",
        device="migraphx",
        memory="Hip",
        since=23,
        needs="ROCm and MIGraphX",
    ),
    Entry(
        "openvino",
        "OpenVINO",
        "onnxruntime-ep-openvino or onnxruntime-openvino",
        "openvino",
        spells_booleans=True,
    ),
    Entry(
        "directml",
        "Dml",
        "onnxruntime-directml",
        "directml",
        device="directml",
        memory="DML",
        needs="a Direct3D 12 adapter",
        replay_switches=("ep.dml.enable_graph_capture",),
        spells_booleans=True,
    ),
    Entry("coreml", "CoreML", "onnxruntime on macOS"),
    Entry("qnn", "QNN", "onnxruntime-qnn"),
    Entry("xnnpack", "Xnnpack", key="XNNPACK"),
    Entry(
        "webgpu",
        "WebGpu",
        f"onnxruntime-ep-webgpu, and {_GRAPHICS}",
        key="WebGPU",
        device="webgpu",
        memory="WebGPU_Buf",
        needs=_GRAPHICS,
        replay_switches=("enableGraphCapture", "ep.webgpuexecutionprovider.enableGraphCapture"),
    ),
    Entry("azure", "Azure", key="AZURE"),
    Entry("dnnl", "Dnnl", route="options_object"),
    Entry("cann", "CANN", "onnxruntime-cann", "options_object", device="cann", memory="Cann"),
    Entry("vitisai", "VitisAI"),
    REFERENCE,
)
_BY_NAME = {name.casefold(): entry for entry in _ENTRIES for name in (entry.short, entry.stem)}

SHORT_NAMES = tuple(entry.short for entry in _ENTRIES)
# TensorRT is left out: it compiles for minutes, which nobody should get unasked.
AUTO_ORDER = ("cuda", "migraphx", "rocm", "directml", "coreml", "openvino", "webgpu")


def look_up(name: str) -> Entry:
    """By short or official name, in any case. An unknown one may still be a plug-in's."""
    stem = name[: -len(_SUFFIX)] if name.casefold().endswith(_SUFFIX.casefold()) else name
    return _BY_NAME.get(stem.casefold()) or Entry(stem.casefold(), stem, "its plug-in package")
