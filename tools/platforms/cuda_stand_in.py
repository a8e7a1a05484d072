"""The real CUDA provider of onnxruntime-gpu, over a stand-in for NVIDIA's libraries.

It tests control flow: which memory, stream and GPU each call names. See cuda_stand_in.c.
"""

import os
from pathlib import Path

from tools import fetch_runtimes
from tools.assets import assets_folder
from tools.platforms import provisioning
from tools.platforms.provisioning import ROOT, ProvisioningError, run

SOURCE = Path(__file__).with_suffix(".c")
# Where NVIDIA's pip packages put them, so that ortkit has to find them. The driver is the system's.
PACKAGED = "site/nvidia/cu13/lib"
LIBRARIES = {
    f"{PACKAGED}/libcudart.so.13": ("cuda", "__cuda"),
    f"{PACKAGED}/libcublasLt.so.13": ("cublasLt",),
    f"{PACKAGED}/libcublas.so.13": ("cublas",),
    f"{PACKAGED}/libcurand.so.10": ("curand",),
    "driver/libcuda.so.1": ("cu",),
}
"""Each with the prefixes of its functions. The first that fits has the function."""

OWN_TESTS = ["tests/providers/test_cuda.py", "tests/session/test_replay.py"]
DEVICE_TESTS = [
    "tests/values/test_device_tensors.py",
    "tests/session/test_device_binding.py",
    "tests/compat/test_binding.py",
    "tests/compat/test_values.py",
    "tests/cli/test_compare.py",
    "tests/cli/test_models.py",
]
NEEDS_OTHER_KERNELS = "growing_cache"


def build(folder: Path, provider: Path) -> None:
    """Each library exports its share of what the provider imports. What the source lacks fails."""
    listing = run("nm", "--dynamic", "--undefined-only", "--format=just-symbols", provider)
    left = {line.partition("@")[0] for line in listing.split()}
    for path, prefixes in LIBRARIES.items():
        library, names = folder / path, sorted(name for name in left if name.startswith(prefixes))
        left -= set(names)
        library.parent.mkdir(parents=True, exist_ok=True)
        failing, exports = folder / "failing.c", folder / "exports.map"
        failing.write_text(
            "".join(f"__attribute__((weak)) int {name}() {{ return 801; }}\n" for name in names)
        )
        shown = "; ".join([*names, "stand_in_*"] if "cuda" in prefixes else [*names, "none"])
        exports.write_text(f"{library.name} {{ global: {shown}; local: *; }};")
        linking = f"-Wl,-soname,{library.name},--version-script,{exports}"
        run("cc", "-Wall", "-Werror", "-shared", "-fPIC", linking, SOURCE, failing, "-o", library)


def main(arguments: list[str], *, slice_only: bool) -> int:
    try:
        fetch_runtimes.fetch("runtimes/gpu")
    except fetch_runtimes.FetchError as error:
        raise ProvisioningError(str(error)) from None
    runtime = assets_folder() / "runtimes" / "gpu"
    folder = provisioning.provided(
        "cuda-stand-in",
        lambda folder: build(folder, runtime / "libonnxruntime_providers_cuda.so"),
        recipe=(SOURCE.read_bytes(), Path(__file__).read_bytes()),
    )
    tests = OWN_TESTS if slice_only else OWN_TESTS + DEVICE_TESTS
    choice = ["-m", "device", "-k", f"not webgpu and not {NEEDS_OTHER_KERNELS}"]
    return provisioning.run_limited(
        [provisioning.native_python(), "-m", "pytest", *tests, *choice, *arguments],
        variables={
            "ORTKIT_LIBRARY": str(runtime),
            "ORTKIT_TEST_DEVICES": "cuda",
            "ORTKIT_CUDA_STAND_IN": str(folder / next(iter(LIBRARIES))),
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT / "src", folder / "site"])),
            "LD_LIBRARY_PATH": str(folder / "driver"),
        },
        seconds=900,
    )
