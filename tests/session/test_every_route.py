"""What holds however a session is run: shared dimensions, and outputs that must have a value."""

import numpy as np
import pytest
from support import assert_same, compile_c, headers, models, op_models

import ortkit

pytestmark = pytest.mark.core

ROUTES = {
    "run": lambda session, feed: session.run(feed),
    "timed": lambda session, feed: session.run(feed, timeout=60),
    "function": lambda session, feed: session.function(list(feed))(*feed.values()),
    "binding": lambda session, feed: session.bind(feed).run(),
    "stateful": lambda session, feed: session.stateful({}).run(feed),
    "one": lambda session, feed: session.run_one({n: a[0] for n, a in feed.items()}),
    "map": lambda session, feed: list(session.map([{n: a[0] for n, a in feed.items()}])),
}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)

IDLE_OP = r"""
#include <onnxruntime_c_api.h>

static void *create(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info) {
    return (void *)op;
}
static void compute(void *kernel, OrtKernelContext *call) {}
static void destroy(void *kernel) {}
static const char *name(const OrtCustomOp *op) { return "F"; }
static const char *provider(const OrtCustomOp *op) { return NULL; }
static size_t one(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType float32(const OrtCustomOp *op, size_t index) { return 1; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index) {
    return INPUT_OUTPUT_REQUIRED;
}
static OrtCustomOp idle = {
    8, create, name, provider, float32, one, float32, one, compute, destroy, required, required,
};

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const OrtApi *api = base->GetApi(7);
    OrtCustomOpDomain *domain;
    OrtStatus *status = api->CreateCustomOpDomain("test", &domain);
    if (!status) status = api->CustomOpDomain_Add(domain, &idle);
    return status ? status : api->AddCustomOpDomain(options, domain);
}
"""


def ones(a, b):
    return {"a": np.ones(a, "f"), "b": np.ones(b, "f")}


@every_route
def test_strict_refuses_inputs_that_disagree(route):
    session = ortkit.Session(models.sum_and_difference(["batch", "seq"]), strict=True)
    route(session, ones((2, 3), (2, 3)))
    with pytest.raises(ortkit.InputError, match="dimension 'seq': it is 3 in 'a', and 1 in 'b'"):
        route(session, ones((2, 3), (2, 1)))


@every_route
def test_a_failed_run_names_the_dimension(route):
    session = ortkit.Session(models.sum_and_difference(["batch", "seq"]))
    with pytest.raises(ortkit.Error, match="dimension 'seq': it is 3 in 'a', and 2 in 'b'") as got:
        route(session, {"a": [[1, 2, 3]], "b": [[1, 2]]})
    assert "Add" in got.value.detail or "Sub" in got.value.detail


def test_otherwise_the_model_may_broadcast():
    session = ortkit.Session(models.sum_and_difference(["batch", "seq"]))
    assert_same(session.run(ones((2, 3), (1, 3)))["sum"], np.full((2, 3), 2, "f"))


@pytest.mark.parametrize("shape", [["?", "n"], [None, "n"], ["any", "any"]])
def test_a_name_for_any_size_binds_nothing(shape):
    session = ortkit.Session(models.sum_and_difference(shape), strict=True, optimize="none")
    assert_same(session.run(ones((2, 3), (1, 3)))["sum"], np.full((2, 3), 2, "f"))


def test_strict_sees_the_shape_of_a_tensor():
    session = ortkit.Session(models.sum_and_difference(), strict=True)
    feed = {name: ortkit.Tensor(array) for name, array in ones(2, 1).items()}
    for route in ("run", "binding"):
        with pytest.raises(ortkit.InputError, match="dimension 'n'"):
            ROUTES[route](session, feed)


@pytest.fixture(scope="module")
def idle_op(tmp_path_factory):
    target = tmp_path_factory.mktemp("ops") / "libidle.so"
    return compile_c(IDLE_OP, target, "-shared", "-fPIC", "-I", headers())


@every_route
def test_a_required_output_is_never_none(route, idle_op):
    nodes = [op_models.node(), models.node("Neg", ["x"], ["z"])]
    model = op_models.model(nodes, outputs={"z": "float32", "y": "float32"})
    session, x = ortkit.Session(model, op_libraries=[idle_op]), np.ones((1, 2), "f")
    with pytest.raises(ortkit.FailError, match="no value for the output 'y'"):
        route(session, {"x": x})
    assert_same(session.run({"x": x}, ["z"])["z"], -x)
