"""The two build steps that pyproject.toml cannot express: the extension and the bundled library.

Either is left out, with a warning, where the system cannot provide it. ORTKIT_STRICT_BUILD=1 makes
that an error.
"""

import logging
import os
import re
import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy
from setuptools import Command, Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError, SetupError

NATIVE = Path("src", "ortkit", "_native")
BUNDLE = Path("ortkit", "_bundled")
LIBRARIES = ("capi/libonnxruntime*", "capi/onnxruntime*.dll")
NOTICES = ("LICENSE", "Privacy.md", "ThirdPartyNotices.txt")

# Free-threaded Python has no limited API, so its wheel serves that one version.
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")

# The tree kernel needs its loops vectorised, and its sums rounded as written. For MSVC, which has
# no flag against fused multiply-adds, trees/layout.h has a pragma.
GCC_FLAGS = ["-O3", "-ffp-contract=off", "-fvisibility=hidden"]
MSVC_FLAGS = ["/std:c11", "/fp:precise"]

log = logging.getLogger("ortkit.build")


def do_without(message):
    if os.environ.get("ORTKIT_STRICT_BUILD", "") not in ("", "0"):
        raise SetupError(f"{message} ORTKIT_STRICT_BUILD forbids that.")
    log.warning("warning: %s", message)


class BuildExtension(build_ext):
    """Leave the extension out where there is no compiler, or where it fails."""

    def run(self):
        try:
            super().run()
        except (BaseError, CCompilerError, OSError) as error:
            do_without(
                f"the C extension could not be compiled ({error}). "
                "ortkit is built with its Python twin instead, and calls will be slower."
            )
            # An earlier build's extension would not match the Python code.
            root = "src" if self.editable_mode else self.build_lib
            for stale in Path(root, "ortkit", "_native").glob("_compiled.*"):
                stale.unlink()
            self.extensions = []

    def build_extension(self, extension):
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = MSVC_FLAGS
        else:
            extension.extra_compile_args, extension.libraries = GCC_FLAGS, ["m"]
        super().build_extension(extension)


class BundleRuntime(Command):
    """Copy the CPU library and its notices out of the official package, without importing it."""

    description = "bundle the ONNX Runtime library"
    user_options = ()

    def initialize_options(self):
        self.build_lib = None
        self.editable_mode = False

    def finalize_options(self):
        self.set_undefined_options("build_ext", ("build_lib", "build_lib"))

    def run(self):
        target = Path("src" if self.editable_mode else self.build_lib, BUNDLE)
        shutil.rmtree(target, ignore_errors=True)  # an earlier build may have left another version
        files = files_to_bundle()
        if not files:
            do_without(
                "no official onnxruntime wheel is available to this build, so ortkit "
                "bundles no library. Install libonnxruntime, or name it in ORTKIT_LIBRARY."
            )
            return
        target.mkdir(parents=True)
        for file in files:
            shutil.copy(file, target)

    def get_outputs(self):
        return [str(Path(self.build_lib, BUNDLE, file.name)) for file in files_to_bundle()]

    def get_output_mapping(self):
        if not self.editable_mode:
            return {}
        return {path: str(Path("src", BUNDLE, Path(path).name)) for path in self.get_outputs()}


class Build(build):
    sub_commands = (*build.sub_commands, ("bundle_runtime", None))


class Wheel(bdist_wheel):
    """On macOS, promise no more processors than the bundled library has.

    The base class raises the tag's version of macOS to what that library needs.
    """

    def get_tag(self):
        python, abi, platform = super().get_tag()
        if platform.endswith("_universal2") and files_to_bundle():
            official = metadata.distribution("onnxruntime").read_text("WHEEL")
            processor = re.search(r"macosx_\d+_\d+_(\w+)", official)[1]
            platform = platform.replace("universal2", processor)
        return python, abi, platform


def files_to_bundle():
    try:
        package = Path(metadata.distribution("onnxruntime").locate_file("onnxruntime"))
    except metadata.PackageNotFoundError:
        return []
    libraries = sorted(file for pattern in LIBRARIES for file in package.glob(pattern))
    # Wheels before 1.19.2 hold only the provider bridge.
    if all("providers_" in library.name for library in libraries):
        return []
    return libraries + [package / name for name in NOTICES]


setup(
    ext_modules=[
        Extension(
            "ortkit._native._compiled",
            sources=sorted(path.as_posix() for path in NATIVE.rglob("*.c")),
            depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
            include_dirs=[numpy.get_include()],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else [],
            py_limited_api=LIMITED_API,
        )
    ],
    cmdclass={
        "build": Build,
        "build_ext": BuildExtension,
        "bundle_runtime": BundleRuntime,
        "bdist_wheel": Wheel,
    },
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED_API else {},
)
