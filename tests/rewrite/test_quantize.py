"""The search keeps to the limits, says what it did, and writes nothing when it fails."""

import json
import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from support import models, need, networks
from support.networks import feeds, network, weights
from typer.testing import CliRunner

import ortkit
from ortkit import rewrite
from ortkit.cli.app import app
from ortkit.rewrite.quantization import quantize as steps, search
from ortkit.rewrite.quantization.layers import Layer

SAMPLES = feeds((4, 65))


def with_a_sensitive_layer():
    """A sine of large numbers turns the first layer's small error into a large one."""
    nodes = [
        node("MatMul", ["x", "a"], ["p"], "sensitive"),
        node("Sin", ["p"], ["q"]),
        node("MatMul", ["q", "b"], ["r"], "second"),
        node("Tanh", ["r"], ["s"]),
        node("MatMul", ["s", "c"], ["y"], "third"),
    ]
    tensors = weights(a=(65, 128), b=(128, 128), c=(128, 128))
    return network(nodes, tensors | {"a": tensors["a"] * 100}, ["n", 65])


@pytest.mark.parametrize(
    "limit",
    [
        {},
        {"min_cosine": 0.999},
        {"min_agreement": 0.85},
        {"accept": lambda expected, actual: np.allclose(actual["y"], expected["y"], atol=0.05)},
    ],
    ids=["default", "cosine", "agreement", "callable"],
)
def test_the_layer_that_costs_too_much_stays_in_float(quantize, limit):
    report = quantize(with_a_sensitive_layer(), SAMPLES, **limit)
    assert report.converted == ("second", "third")
    assert report.left_in_float == {"sensitive": "it would cost too much accuracy"}


def test_the_report_is_of_the_file_on_samples_that_did_not_calibrate(quantize, monkeypatch):
    model, seen, observe = networks.perceptron(), [], steps.observe

    def spying(shop, watches, runs):
        observe(
            shop, watches, lambda session: seen.extend(place for place, _ in runs(session)) or ()
        )

    monkeypatch.setattr(steps, "observe", spying)
    report = quantize(model, iter(SAMPLES))
    copy, original = ortkit.Session(report.path), ortkit.Session(model)
    errors = {}
    for number in set(range(32)) - set(seen):
        actual, expected = (each.run(SAMPLES[number])["y"] for each in (copy, original))
        errors[number] = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert (
        (report.calibration_samples, report.held_out_samples)
        == (len(seen), len(errors))
        == (16, 16)
    )
    assert report.outputs["y"].max_error == pytest.approx(max(errors.values()), rel=1e-3)
    assert report.outputs["y"].worst_sample == max(errors, key=errors.get)
    assert report.bytes_after == len(onnx.load(report.path).SerializeToString())
    assert pickle.loads(pickle.dumps(report)) == report


def test_the_search_finds_every_fault_among_many_layers():
    layers = [Layer((str(n),), error=n, weights=1, work=1) for n in range(100)]
    faulty, trials = {layers[0], layers[61]}, []
    chosen = search.choose(layers, lambda run: trials.append(run) or faulty.isdisjoint(run))
    assert set(layers) - set(chosen) == faulty and len(trials) <= search.MOST_TRIALS


def with_nan():
    return [*SAMPLES, {"x": np.full((4, 65), np.nan)}]


@pytest.mark.parametrize(
    ("samples", "keywords", "kind", "message"),
    [
        (SAMPLES, {"max_error": 1e-6}, ortkit.FailError, "cannot be met.*error of 'y' is 0.0"),
        (SAMPLES, {"accept": lambda *_: False}, ortkit.FailError, "accept.* refuses sample"),
        (SAMPLES[:3], {}, ortkit.InputError, "too few samples.*: 3"),
        ([], {}, ortkit.InputError, "too few samples"),
        (with_nan(), {}, ortkit.InputError, "'x' has NaN in sample 32"),
        ([{"z": 1}] * 32, {}, ortkit.InputError, "'z'"),
        ([{"x": memoryview(SAMPLES[0]["x"])}], {}, ortkit.InputError, "sample 0 cannot be stored"),
        (SAMPLES[0], {}, ortkit.OptionError, "an iterable of feeds"),
        (None, {}, ortkit.OptionError, "an iterable of feeds"),
        ([each["x"] for each in SAMPLES], {}, ortkit.OptionError, "sample 0.*dictionary"),
        (SAMPLES, {"to": "int3"}, ortkit.OptionError, "int4"),
        (SAMPLES, {"max_error": -1}, ortkit.OptionError, "max_error"),
        (SAMPLES, {"outputs": "z"}, ortkit.OptionError, "no output 'z'"),
        (SAMPLES, {"tolerance": 1}, TypeError, "tolerance"),
    ],
    ids=range(14),
)
def test_a_failure_says_why_and_keeps_the_old_file(
    quantize, tmp_path, samples, keywords, kind, message
):
    (tmp_path / "small.onnx").write_text("old")
    with pytest.raises(kind, match=message):
        quantize(networks.perceptron(), samples, **keywords)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_models_that_cannot_gain(quantize, tmp_path):
    once = tmp_path / "once.onnx"
    (tmp_path / quantize(networks.perceptron(), SAMPLES).path).rename(once)
    with pytest.raises(ortkit.InputError, match="already quantized"):
        quantize(once, SAMPLES)
    with pytest.raises(ortkit.InputError, match="no layer to convert"):
        quantize(models.relu(["n", 65]), SAMPLES)
    with pytest.raises(ortkit.OptionError, match="overwrite"):
        rewrite.quantize(once, once, SAMPLES)
    assert list(tmp_path.iterdir()) == [once]


def test_a_random_output_is_named_as_the_cause(quantize):
    nodes = [
        node("MatMul", ["x", "w"], ["p"]),
        node("RandomNormalLike", ["p"], ["noise"]),
        node("Add", ["p", "noise"], ["y"]),
    ]
    with pytest.raises(ortkit.FailError, match="'y' changes from run to run"):
        quantize(network(nodes, weights(w=(65, 64)), ["n", 65]), SAMPLES, max_error=1e-3)


def test_sparse_weights_are_refused(quantize):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "few"], ["y"])]
    model = network(nodes, weights(w=(65, 64)), ["n", 65])
    parts = (onnx.numpy_helper.from_array(each, "few") for each in (np.float32([2]), np.int64([5])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [64]))
    with pytest.raises(ortkit.UnsupportedError, match="'few' is sparse"):
        quantize(model, SAMPLES)


def test_a_result_must_be_faster_or_smaller(tmp_path, monkeypatch):
    padded, path = networks.perceptron(), tmp_path / "small.onnx"
    padded.doc_string = "x" * 5_000_000
    monkeypatch.setattr(steps, "_times", lambda *_: [1.0, 2.0])
    with pytest.raises(ortkit.FailError, match="neither faster nor smaller: 0.50 times"):
        rewrite.quantize(padded, path, SAMPLES)
    assert not path.exists()
    with pytest.warns(UserWarning, match="slower here: 0.50 times"):
        assert rewrite.quantize(networks.perceptron(), path, SAMPLES).speedup == 0.5


def test_both_models_are_timed_with_the_quick_zipmap(quantize, monkeypatch):
    """With the engine's own for the original alone, a slower copy would pass for a faster one."""
    model, taken_out = networks.perceptron(domains={"ai.onnx.ml": 1}), []
    labels = {"domain": "ai.onnx.ml", "classlabels_int64s": range(40)}
    model.graph.node.append(node("ZipMap", ["y"], ["classes"], **labels))
    row = onnx.helper.make_map_type_proto(7, onnx.helper.make_tensor_type_proto(1, []))
    model.graph.output.add(name="classes", type=onnx.helper.make_sequence_type_proto(row))

    def times(_, *sessions):
        taken_out.extend(list(each._loaded.description.labels) for each in sessions)
        return [1.0, 1.0]

    monkeypatch.setattr(steps, "_times", times)
    quantize(model, SAMPLES)
    assert taken_out == [["classes"]] * 2


def test_few_samples_get_a_warning(quantize):
    with pytest.warns(UserWarning, match="only 8 samples"):
        quantize(networks.perceptron(), SAMPLES[:8])


def test_labels_alone_are_held_to_agreement(quantize):
    model = with_a_sensitive_layer()
    model.graph.node.append(node("ArgMax", ["y"], ["label"], axis=1))
    model.graph.output.append(models.tensor("label", "int64"))
    report = quantize(model, SAMPLES, outputs="label", min_agreement=0.85)
    assert list(report.outputs) == ["label"] and list(report.left_in_float) == ["sensitive"]
    with pytest.raises(ortkit.OptionError, match="min_agreement"):
        quantize(model, SAMPLES, outputs="label", max_error=0.1)


def test_memory_does_not_grow_with_the_samples(quantize):
    def peak(count):
        samples = (feeds((500, 65), 1, seed)[0] for seed in range(count))
        tracemalloc.start()
        try:
            quantize(networks.perceptron(), samples, max_samples=count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(32) + 2e6 > peak(200)  # the further samples hold 22 MB


def test_a_sorted_series_is_drawn_from_end_to_end(quantize):
    seen = []
    samples = ({"x": np.full((1, 65), number, np.float32)} for number in range(1, 1001))
    model = network([node("MatMul", ["x", "w"], ["y"])], {"w": np.ones((65, 64), "f")}, ["n", 65])
    quantize(
        model, samples, max_samples=32, accept=lambda e, _: seen.append(e["y"][0, 0] / 65) or 1
    )
    assert min(seen) < 300 and max(seen) > 700


def test_progress_only_goes_forward(quantize):
    told = []
    quantize(with_a_sensitive_layer(), SAMPLES, progress=lambda _, done: told.append(done))
    assert len(told) > 16 and told == sorted(told) and 0 <= told[0] < told[-1] <= 1


def test_the_command(tmp_path):
    need("pyarrow")
    model, rows, small = (tmp_path / name for name in ("model.onnx", "rows.npz", "small.onnx"))
    onnx.save(with_a_sensitive_layer(), model)
    np.savez(rows, x=feeds((40, 65))[0]["x"])

    def command(*more):
        return CliRunner().invoke(
            app, list(map(str, ["quantize", model, rows, "-o", small, *more]))
        )

    failed = command("--max-error", "1e-7")
    assert failed.exit_code == 1 and "--select" in failed.stderr and not small.exists()
    assert "sensitive  it would cost too much accuracy" in command().stdout
    report = json.loads(command("--to", "float16", "--max-error", "0.5", "--json").stdout)
    assert (report["to"], report["held_out_samples"]) == ("float16", 20)
    assert report["bytes_after"] == small.stat().st_size


@pytest.mark.slow
def test_minilm(quantize, real_model):
    from tokenizers import Tokenizer

    from benchmarks.samples import sentences

    tokenizer = Tokenizer.from_file(str(real_model("minilm_tokenizer")))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    rows = [np.int64([encode(each).ids]) for each in sentences()[:52]]
    samples = [{"input_ids": x, "attention_mask": x * 0 + 1, "token_type_ids": x * 0} for x in rows]
    report = quantize(real_model("minilm"), samples[:32])
    assert report.bytes_after < 30e6 and not report.left_in_float
    a, b = (
        np.array([session.run(feed)["last_hidden_state"][0].mean(axis=0) for feed in samples[32:]])
        for session in map(ortkit.Session, (real_model("minilm"), report.path))
    )
    assert ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).mean() > 0.999
