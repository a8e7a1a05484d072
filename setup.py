"""The two build steps that pyproject.toml cannot express: the extension and the bundled library.

Either is left out, with a warning, where the system cannot provide it.
"""

import logging
import shutil
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import numpy
from setuptools import Command, Extension, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

NATIVE = Path("src", "ortkit", "_native")
BUNDLE = Path("ortkit", "_bundled")
LIBRARIES = ("capi/libonnxruntime*", "capi/onnxruntime*.dll")
NOTICES = ("LICENSE", "Privacy.md", "ThirdPartyNotices.txt")

# Free-threaded Python has no limited API, so its wheel serves that one version.
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")

log = logging.getLogger("ortkit.build")


class BuildExtension(build_ext):
    """Skip the extension where nothing compiles. With a working compiler, an error is an error."""

    def build_extensions(self):
        try:
            self.compile_probe()
        except (BaseError, CCompilerError, OSError) as error:
            log.warning(
                "warning: no working C compiler with Python's headers (%s). "
                "ortkit is built without its extension, and calls will be slower.",
                error,
            )
            self.extensions = []
            return
        if self.compiler.compiler_type == "unix":
            for extension in self.extensions:
                # The tree kernel needs its loops vectorised, and its sums rounded as written.
                extension.extra_compile_args += ["-O3", "-ffp-contract=off", "-fvisibility=hidden"]
                extension.libraries.append("m")
        super().build_extensions()

    def compile_probe(self):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text("#include <Python.h>\n")
            self.compiler.compile([str(source)], output_dir=folder)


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
            log.warning(
                "warning: no official onnxruntime wheel is available to this build, so ortkit "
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
    cmdclass={"build": Build, "build_ext": BuildExtension, "bundle_runtime": BundleRuntime},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED_API else {},
)
