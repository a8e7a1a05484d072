"""Ops in machine code: libraries, raw structs and kernels."""

import ctypes
import importlib.util
import pickle
from pathlib import Path

import numpy as np
import pytest
import support
from support import assert_same, compile_c, headers, missing, models
from support.op_models import X, model, run

import ortkit

SOURCE = r"""
#include <onnxruntime_c_api.h>

static const OrtApi *api;

static void *create(const OrtCustomOp *op, const OrtApi *given, const OrtKernelInfo *info) {
    api = given;
    return &api;
}
static void negate(void *kernel, OrtKernelContext *call) {
    const OrtValue *input;
    OrtValue *output;
    float *x, *y;
    if (api->KernelContext_GetInput(call, 0, &input) ||
        api->KernelContext_GetOutput(call, 0, (int64_t[]){3}, 1, &output) ||
        api->GetTensorMutableData((OrtValue *)input, (void **)&x) ||
        api->GetTensorMutableData(output, (void **)&y))
        abort();
    for (int i = 0; i < 3; i++) y[i] = -x[i];
}
static void destroy(void *kernel) {}
static const char *name(const OrtCustomOp *op) { return "F"; }
static const char *provider(const OrtCustomOp *op) { return NULL; }
static size_t one(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType float32(const OrtCustomOp *op, size_t index) { return 1; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index) {
    return INPUT_OUTPUT_REQUIRED;
}

OrtCustomOp negation = {
    8, create, name, provider, float32, one, float32, one, negate, destroy, required, required,
};

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    OrtCustomOpDomain *domain;
    OrtStatus *status = (api = base->GetApi(7))->CreateCustomOpDomain("test", &domain);
    if (!status) status = api->CustomOpDomain_Add(domain, &negation);
    return status ? status : api->AddCustomOpDomain(options, domain);
}

int PyGILState_Check(void);

/* Adds 1, and 100 more if it holds the GIL. */
int add_one(void **data, int64_t **shapes) {
    const float *x = data[0];
    float *y = data[1];
    for (int64_t i = 0; i < shapes[0][0]; i++) {
        if (x[i] < 0) return 42;
        y[i] = x[i] + 1 + 100 * PyGILState_Check();
    }
    return 0;
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    target = tmp_path_factory.mktemp("ops") / "libops.so"
    return compile_c(SOURCE, target, "-shared", "-fPIC", "-I", headers())


def test_the_library_of_onnxruntime_extensions():
    package = importlib.util.find_spec("onnxruntime_extensions") or missing("The extensions")
    [path] = Path(package.origin).parent.glob("_extensions_pydll*.so")
    upper = models.node("StringUpper", ["x"], ["y"], domain="ai.onnx.contrib")
    x, y = (models.tensor(name, object, ["n"]) for name in "xy")
    built = models.build([upper], [x], [y], domains={"ai.onnx.contrib": 1})
    for _ in range(2):
        with ortkit.Session(built, op_libraries=[path]) as session:
            assert session.run({"x": ["ab", "c"]})["y"].tolist() == ["AB", "C"]


def test_a_c_library(library):
    session = ortkit.Session(model(), op_libraries=[library, library])
    assert_same(session.run({"x": X})["y"], -X)
    assert_same(pickle.loads(pickle.dumps(session)).run({"x": X})["y"], -X)


def test_what_is_not_an_op_library(tmp_path):
    with pytest.raises(ortkit.NoSuchFileError, match="absent"):
        ortkit.Session(model(), op_libraries=[tmp_path / "absent.so"])
    (tmp_path / "text.so").write_text("text")
    other = compile_c("int other;", tmp_path / "other.so", "-shared", "-fPIC")
    for path in (tmp_path / "text.so", other):
        with pytest.raises(ortkit.OpError, match="did not register"):
            ortkit.Session(model(), op_libraries=[path])


def test_a_raw_struct(library):
    loaded = ctypes.CDLL(library)
    pointer = ctypes.addressof(ctypes.c_char.in_dll(loaded, "negation"))
    native = ortkit.NativeOp("test", pointer, owner=loaded)
    assert_same(run(native)["y"], -X)
    with pytest.raises(TypeError, match="op_libraries"):
        pickle.dumps(native)


@pytest.mark.parametrize("version", [None, "1.16"])
def test_a_c_kernel_runs_without_the_gil(library, version):
    kernel = ctypes.CDLL(library).add_one
    native = ortkit.NativeOp.from_kernel("test", "F", kernel, inputs="float32", outputs="float32")
    runtime = version and support.library(version)
    session = ortkit.Session(model(), ops=native, runtime=runtime)
    with pytest.raises(ortkit.Error, match="returned 42"):
        session.run({"x": -X})
    assert_same(session.run({"x": np.tile(X, (2, 1))})["y"], np.tile(X + 1, (2, 1)))
