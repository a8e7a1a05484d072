"""Streams, bindings and compat, with one buffer for an input and an output."""

import asyncio
import copy
import threading
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from support import decoders, models, run_python, since
from support.decoders import FEEDBACK, HEADS, SIZE, assert_decoded, step
from support.models import node, tensor

import ortkit
from ortkit import Error, FailError, InputError, OptionError, Session, Tensor, compat

TOKENS = [3, 1, 4, 1, 5, 9]
PRESENT = tuple(FEEDBACK.values())
KEY, VALUE = list(FEEDBACK)[:2]


@pytest.fixture(scope="module")
def grouped():
    since(20)
    return Session(decoders.grouped(), log_level="fatal")


def decode(stream, tokens=TOKENS, start=0, prompt=1):
    for end in range(start + prompt, len(tokens) + 1):
        assert_decoded(stream.run(step(tokens[:end], start))["y"], tokens[:end])
        start = end


def caches(capacity=8):
    return {name: np.zeros((1, HEADS, capacity, SIZE), np.float32) for name in FEEDBACK}


def presents(past):
    return {"y": "cpu"} | {FEEDBACK[name]: buffer for name, buffer in past.items()}


def decode_bound(binding, tokens=TOKENS):
    for end in range(1, len(tokens) + 1):
        y = binding.bind(step(tokens[:end], end - 1)).run()["y"]
        assert_decoded(y.numpy(), tokens[:end])


def write(at, value, pick=(0,)):
    return {"at": [at], "row": [value, value], "pick": list(pick)}


@pytest.mark.core
@pytest.mark.parametrize("capacity", [6, 200])  # under and over the size of an input that is copied
def test_a_stream_decodes_in_place_and_again_after_a_reset(grouped, capacity):
    stream = grouped.stateful(in_place=True, capacity=capacity)
    assert (stream.feedback, stream.in_place) == (FEEDBACK, PRESENT)
    decode(stream, prompt=3)
    state = stream.state[VALUE]
    assert state.shape == (1, HEADS, capacity, SIZE)
    assert np.array_equal(state[0, :, :6].swapaxes(0, 1).reshape(6, -1), decoders.TABLE[TOKENS])
    stream.reset()
    assert not stream.state[VALUE].any()
    decode(stream, TOKENS[::-1])


@pytest.mark.core
def test_a_full_cache_refuses_the_step_and_can_move_to_a_larger_one(grouped):
    stream = grouped.stateful(in_place=True, capacity=4)
    decode(stream, TOKENS[:4])
    with pytest.raises(InputError, match="room for 5 tokens, and the capacity is 4"):
        stream.run(step(TOKENS[:5], 4))
    decode(grouped.stateful(None, stream.state, in_place=True, capacity=6), start=4)
    with pytest.raises(InputError, match="does not fit a cache of capacity 3"):
        grouped.stateful(None, stream.state, in_place=True, capacity=3)


def test_the_initial_state_gives_the_capacity_and_is_not_written_to(grouped):
    initial = caches()
    decode(grouped.stateful(FEEDBACK, initial, in_place=True))
    assert not any(each.any() for each in initial.values())


def test_a_shorter_mask_takes_tokens_back_and_a_copy_is_a_branch(grouped):
    stream = grouped.stateful(in_place=True, capacity=8)
    decode(stream, TOKENS[:4])
    branch = copy.copy(stream)
    decode(stream, [3, 1, 7, 7, 7], start=2)
    decode(branch, start=4)


def test_a_mask_cannot_count_tokens_that_no_step_brought(grouped):
    stream = grouped.stateful(in_place=True, capacity=8)
    with pytest.raises(InputError, match="counts 2 tokens before .* holds 0"):
        stream.run(step(TOKENS[:3], 2))
    decode(stream, TOKENS[:4])
    decode(stream, [3, 7], start=1)
    for each in (stream, copy.copy(stream)):
        with pytest.raises(InputError, match="counts 3 tokens before .* holds 2"):
            each.run(step(TOKENS[:4], 3))
    stream.reset()
    with pytest.raises(InputError, match="holds 0"):
        stream.run(step([3, 7], 1))


def test_the_sequences_of_a_padded_prompt_each_have_their_length(grouped):
    stream = grouped.stateful(in_place=True, capacity=8, dims={"batch": 2})
    stream.run({"ids": [[3, 1, 4], [5, 0, 0]], "mask": [[1, 1, 1], [1, 0, 0]]})
    with pytest.raises(InputError, match="holds 1"):
        stream.run({"ids": [[1], [9]], "mask": np.ones((2, 4), np.int64)})
    y = stream.run({"ids": [[1], [9]], "mask": [[1, 1, 1, 1], [1, 0, 0, 1]]})["y"]
    assert_decoded(y[1:], [5, 9])


@pytest.mark.core
def test_no_mask_takes_attention_outside_its_cache():
    since(20)
    run_python("""
        import itertools, numpy as np, pytest, ortkit
        from support import decoders
        session = ortkit.Session(decoders.grouped(), log_level="fatal")
        past = {name: np.zeros((1, 2, 4, 8), "f") for name in decoders.FEEDBACK}
        into = {"y": "cpu"} | {decoders.FEEDBACK[name]: each for name, each in past.items()}
        routes = [
            lambda feed: session.run(feed | past),
            lambda feed: session.bind(feed | past).run(),
            lambda feed: session.bind(feed | past, into, in_place=True).run(),
            session.stateful(initial=past).run,
            session.stateful(initial=past, in_place=True).run,
        ]
        steps = [
            ([[1, 2, 3]], [[1]]),
            ([[1, 2, 3]], [[1, 0, 0, 0]]),
            ([[1]], [[0, 0, 0]]),
            ([[1]], [[1, 1, 5000]]),
            ([[1]], [[1] * 40]),
            ([[1], [2]], [[1, 1]]),
        ]
        for run, (ids, mask) in itertools.product(routes, steps):
            with pytest.raises(ortkit.Error):
                run({"ids": ids, "mask": mask})
    """)


def test_the_state_is_replaced_by_a_growing_one_and_by_beams(grouped):
    growing, stream = grouped.stateful(), grouped.stateful(in_place=True, capacity=8)
    decode(growing, TOKENS[:3])
    stream.state = {name: each[[0, 0]] for name, each in growing.state.items()}
    results = stream.run({"ids": [[7], [8]], "mask": np.ones((2, 4), np.int64)}, ["y", PRESENT[0]])
    assert list(results) == ["y", PRESENT[0]]
    assert_decoded(results["y"][1:], [*TOKENS[:3], 8])
    stream.state = {name: each[:1] for name, each in stream.state.items()}
    decode(stream, [*TOKENS[:3], 7, 2], start=4)


@pytest.mark.core
def test_a_cache_that_concat_grows_starts_empty_and_is_not_updated_in_place():
    session = Session(decoders.concatenating(), log_level="fatal")
    decode(session.stateful())
    for keywords in ({"capacity": 8}, {"initial": caches()}):
        with pytest.raises(InputError, match="a Concat makes it longer"):
            session.stateful(in_place=True, **keywords)
    past = caches()
    binding = session.bind(past | step([3], 0), presents(past), in_place=True)
    with pytest.raises(InputError, match=r"has shape \[1, 2, 8, 8\], but the result has \[1, 2, 9"):
        binding.run()
    assert not any(each.any() for each in past.values())


def test_a_cache_that_grows_unrecognised_is_refused():
    nodes = [node("Concat", ["past_0", "x"], ["all"], axis=1), node("Abs", ["all"], ["present_0"])]
    inputs = [tensor("past_0", shape=[1, "past"]), tensor("x", shape=[1, 1])]
    session = Session(models.build(nodes, inputs, [tensor("present_0", shape=[1, "all"])]))
    with pytest.raises(InputError, match="no GroupQueryAttention or scatter"):
        session.stateful(in_place=True, capacity=4)
    stream = session.stateful(None, {"past_0": [[0, 0]]}, in_place=True)
    with pytest.raises(InputError, match=r"changes its shape from \[1, 2\] to \[1, 3\]"):
        stream.run({"x": [[1]]})


def test_a_graph_that_measures_its_cache_cannot_have_spare_room():
    model = decoders.grouped([node("Shape", [KEY], ["size"])], (), [tensor("size", "int64", [4])])
    with pytest.raises(InputError, match="'Shape' also reads it"):
        Session(model).stateful(in_place=True, capacity=8)


def test_a_free_head_size_is_read_from_the_graph():
    proto = onnx.load_from_string(decoders.grouped())
    for value in [*proto.graph.input[2:], *proto.graph.output[1:]]:
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    with pytest.raises(InputError, match="dims= the size of 'kv_cache_dim'"):
        Session(proto).stateful()
    proto.graph.value_info.extend(
        tensor(x, shape=["batch", "new", HEADS * SIZE]) for x in ("x1", "y")
    )
    decode(Session(proto).stateful())
    decode(Session(proto).stateful(in_place=True, capacity=8))


def test_a_sliding_window_outlasts_its_capacity():
    session = Session(decoders.grouped(sliding_window_cache=1, local_window_size=3))
    whole = Session(decoders.grouped(local_window_size=3)).stateful()
    stream = session.stateful(in_place=True, capacity=3)
    assert stream.in_place == PRESENT
    for end in range(1, 7):
        feed = step(TOKENS[:end], end - 1)
        np.testing.assert_allclose(stream.run(feed)["y"], whole.run(feed)["y"], atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"in_place": True}, "needs capacity="),
        ({"capacity": 8}, "needs in_place=True"),
        ({"in_place": True, "capacity": 0}, "capacity"),
        ({"in_place": "yes"}, "in_place"),
        ({"dims": {"bach": 2}}, "Did you mean 'batch'"),
    ],
)
def test_options_that_are_refused(grouped, keywords, message):
    with pytest.raises(OptionError, match=message):
        grouped.stateful(**keywords)


@pytest.mark.core
def test_a_state_that_no_operator_updates_in_place_is_still_right():
    stream = Session(models.sum_and_difference([2])).stateful({"a": "sum"}, in_place=True)
    assert stream.in_place == ()
    steps = [stream.run({"b": [1, 2]})["difference"].tolist() for _ in range(3)]
    assert steps == [[-1, -2], [0, 0], [1, 2]]


@pytest.mark.core
def test_a_step_that_fails_after_a_scatter_stops_the_stream():
    session = Session(decoders.scattering(), log_level="fatal")
    stream = session.stateful({"cache": "next"}, in_place=True)
    assert stream.in_place == ("next",)
    stream.run(write(0, 1))
    for refused in ({"at": [1]}, write(1, "text"), write(1, 2) | {"other": 0}):
        with pytest.raises(InputError):
            stream.run(refused)
    assert stream.run(write(1, 2))["y"] == 3
    with pytest.raises(Error, match="Gather"):
        stream.run(write(2, 4, pick=[9]))
    for use in (lambda: stream.run(write(3, 8)), lambda: stream.state, lambda: copy.copy(stream)):
        with pytest.raises(FailError, match=r"Call reset\(\)"):
            use()
    stream.reset()
    assert stream.run(write(3, 8))["y"] == 8


@pytest.mark.parametrize(
    ("op", "reads", "index", "opset"),
    [
        ("ScatterElements", ["cache", "at", "row"], [[1]], 15),
        ("TensorScatter", ["cache", "row", "at"], [1], 24),
    ],
)
def test_the_other_scatters(op, reads, index, opset):
    inputs = [tensor("cache", shape=[1, "n"]), tensor("at", "int64"), tensor("row")]
    nodes, outputs = [node(op, reads, ["next"], axis=1)], [tensor("next", shape=[1, "n"])]
    session = Session(models.build(nodes, inputs, outputs, opset=opset, ir=10), log_level="fatal")
    stream = session.stateful({"cache": "next"}, {"cache": [[1, 2, 3]]}, in_place=True)
    stream.run({"at": index, "row": [[7]]})
    assert (stream.in_place, stream.state["cache"].tolist()) == (("next",), [[1, 7, 3]])
    with pytest.raises(Error, match=op):
        stream.run({"at": np.add(index, 2), "row": [[7]]})


@pytest.mark.core
def test_a_binding_shares_only_when_asked_and_only_keys_and_values_together(grouped):
    past = caches()
    for in_place, shared in ((False, ()), (True, PRESENT)):
        binding = grouped.bind(past, presents(past), in_place=in_place)
        decode_bound(binding)
        assert set(binding.in_place) == set(shared)
    # The engine would clear the values, on finding that the keys are not shared.
    keys = past[KEY].copy()
    assert set(binding.bind({KEY: keys}).in_place) == set(PRESENT[2:])
    assert_decoded(binding.run()["y"].numpy(), TOKENS)
    assert set(binding.bind({KEY: past[KEY]}).in_place) == set(PRESENT)


def test_a_binding_writes_straight_into_the_buffer():
    session, cache = Session(decoders.scattering(), log_level="fatal"), Tensor.zeros((4, 2))
    for in_place in (False, True):
        feed = {"cache": cache} | write(2, 5, pick=[9])
        with pytest.raises(Error, match="Gather"):
            session.bind(feed, {"next": cache, "y": "cpu"}, in_place=in_place).run()
        assert cache.numpy().sum() == (10 if in_place else 0)


def test_a_binding_in_place_sees_new_values_and_outlives_its_results():
    session, cache, row = Session(decoders.scattering()), np.zeros((4, 2), "f"), np.ones(2, "f")
    feed, y = write(0, 0) | {"cache": cache, "row": row}, np.zeros(1, "f")
    binding = session.bind(feed, {"next": cache, "y": "cpu"}, in_place=True)
    first = binding.run()
    first["next"].close()
    row += 1
    assert binding.bind({"at": [1]}).run()["next"].numpy()[:, 0].tolist() == [1, 2, 0, 0]
    binding.bind({"at": [2]}, {"y": y}).run()
    assert (first["y"].numpy(), y) == (1, 5)
    with pytest.raises(Error, match="Input 'pick' has 9"):
        binding.bind({"pick": [9]}).run()


def _branch(name):
    graph = helper.make_graph([node("Abs", ["cache"], [name])], name, [], [tensor(name)])
    return {f"{name}_branch": graph}


@pytest.mark.parametrize("suffix", [".onnx", ".ort"])
@pytest.mark.parametrize("reader", ["none", "node", "subgraph"])
def test_a_buffer_that_another_node_reads_is_not_shared(reader, suffix, tmp_path):
    before = {
        "none": [node("Sub", ["next", "row"], ["before"])],
        "node": [node("Sub", ["next", "cache"], ["before"])],
        "subgraph": [
            node("Cast", ["at"], ["yes"], to=9),
            node("If", ["yes"], ["before"], **_branch("then"), **_branch("else")),
        ],
    }[reader]
    path = tmp_path / f"model{suffix}"
    plain = Session(decoders.scattering(before, [tensor("before")]), save_optimized=path)
    cache = np.ones((4, 2), np.float32)
    feed = {"cache": cache} | write(1, 5)
    expected = plain.run(feed)
    binding = Session(path).bind(feed, {"next": cache, "before": "cpu"}, in_place=True)
    assert binding.in_place == (("next",) if reader == "none" else ())
    assert np.array_equal(binding.run()["before"].numpy(), expected["before"])
    assert np.array_equal(cache, expected["next"])


def test_a_buffer_under_a_second_input_or_shifted_is_not_shared():
    session, memory = Session(decoders.scattering()), np.arange(10, dtype=np.float32).reshape(5, 2)
    cache = memory[:4]
    binding = session.bind({"cache": cache} | write(0, 0), {"next": cache}, in_place=True)
    assert binding.in_place == ("next",)
    assert binding.bind({"row": memory[4]}).in_place == ("next",)
    assert binding.bind({"row": memory[3]}).in_place == ()
    assert binding.bind({"row": [0, 0], "cache": memory[1:]}).in_place == ()
    binding.run()
    assert cache.tolist() == [[0, 0], [4, 5], [6, 7], [8, 9]]


def test_a_graph_is_not_judged_by_a_file_that_has_changed(tmp_path):
    path, cache = tmp_path / "model.onnx", np.ones((4, 2), np.float32)
    path.write_bytes(decoders.scattering([node("Neg", ["cache"], ["old"])], [tensor("old")]))
    session = Session(path)
    path.write_bytes(decoders.scattering())
    assert session.bind({"cache": cache}, {"next": cache}, in_place=True).in_place == ()


@pytest.mark.parametrize("package", [onnxruntime, compat], ids=["official", "compat"])
@pytest.mark.parametrize("by_address", [False, True])
def test_an_io_binding_decodes_in_one_buffer(package, by_address):
    session = package.InferenceSession(decoders.grouped(), providers=["CPUExecutionProvider"])
    binding, past = session.io_binding(), caches(6)
    values = {name: package.OrtValue.ortvalue_from_numpy(each) for name, each in past.items()}

    def run(tokens):
        feed = step(tokens, len(tokens) - 1)
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        for name, value in values.items():
            if by_address:
                place = "cpu", 0, np.float32, value.shape(), value.data_ptr()
                binding.bind_input(name, *place)
                binding.bind_output(FEEDBACK[name], *place)
            else:
                binding.bind_ortvalue_input(name, value)
                binding.bind_ortvalue_output(FEEDBACK[name], value)
        session.run_with_iobinding(binding)
        return binding.get_outputs()

    for end in range(1, 7):
        y, key, *_ = run(TOKENS[:end])
        assert_decoded(y.numpy(), TOKENS[:end])
        assert key.data_ptr() == past[KEY].ctypes.data
        if end == 3:
            binding.clear_binding_inputs()
            binding.clear_binding_outputs()
    binding.copy_outputs_to_cpu()[0][:] = 0
    assert_decoded(y.numpy(), TOKENS)
    assert (y.shape(), y.data_ptr()) == ([1, 1, HEADS * SIZE], y.numpy().ctypes.data)
    assert package is onnxruntime or set(binding._binding.in_place) == set(PRESENT)
    with pytest.raises(RuntimeError):
        run([*TOKENS, 2])


@pytest.mark.parametrize("by_address", [False, True])
def test_a_new_io_binding_for_each_token_follows_its_buffers_and_keeps_none(by_address):
    session = compat.InferenceSession(decoders.grouped(), providers=["CPUExecutionProvider"])

    def run(values, tokens):
        binding = session.io_binding()
        for name, value in step(tokens, len(tokens) - 1).items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        for name, value in values.items():
            if by_address:
                place = "cpu", 0, np.float32, value.shape(), value.data_ptr()
                binding.bind_input(name, *place)
                binding.bind_output(FEEDBACK[name], *place)
            else:
                binding.bind_ortvalue_input(name, value)
                binding.bind_ortvalue_output(FEEDBACK[name], value)
        session.run_with_iobinding(binding)
        assert set(binding._binding.in_place) == set(PRESENT)
        assert_decoded(binding.get_outputs()[0].numpy(), tokens)

    pasts = [caches(), caches()]
    memory = weakref.ref(pasts[0][KEY])
    first, second = (
        {name: compat.OrtValue.ortvalue_from_numpy(each) for name, each in past.items()}
        for past in pasts
    )
    for end in range(1, 5):
        run(second, TOKENS[::-1][:end])
        run(first, TOKENS[:end])
        run(first, TOKENS[:end])
    session.set_providers(["CPUExecutionProvider"])
    run(first, TOKENS[:5])
    session = copy.deepcopy(session)
    run(first, TOKENS[:5])
    assert np.array_equal(copy.deepcopy(first[KEY]).numpy(), memory())
    del pasts, first
    assert memory() is None


@pytest.mark.device("webgpu")
def test_on_a_device(device):
    session = Session(decoders.grouped(), providers=[device], log_level="fatal")
    stream = session.stateful(in_place=True, capacity=6)
    assert stream.in_place == PRESENT
    decode(stream, prompt=2)
    with pytest.raises(InputError, match="capacity is 6"):
        stream.run(step([*TOKENS, 2], 6))
    decode(copy.copy(stream), [*TOKENS[:5], 7], start=5)
    past = {name: Tensor(each, device=device) for name, each in caches().items()}
    binding = session.bind(past, presents(past), in_place=True)
    decode_bound(binding)
    assert set(binding.in_place) == set(PRESENT)
    stream = Session(decoders.scattering(), providers=[device]).stateful(
        {"cache": "next"}, in_place=True
    )
    assert [stream.run(write(at, 2))["y"] for at in range(3)] == [2, 4, 6]


@pytest.mark.device("webgpu")
def test_a_recorded_run_keeps_its_buffers_through_a_reset(device):
    counts = [tensor("last", "int32", [1]), tensor("total", "int32", [1])]
    ports = {name: tensor(name, shape=[1, HEADS, "n", SIZE]) for name in (KEY, VALUE, *PRESENT[:2])}
    x, y = (tensor(name, shape=[1, 1, HEADS * SIZE]) for name in "xy")
    attention = node(
        "GroupQueryAttention",
        ["x", "x", "x", KEY, VALUE, "last", "total"],
        ["y", *PRESENT[:2]],
        domain="com.microsoft",
        num_heads=HEADS,
        kv_num_heads=HEADS,
    )
    inputs, outputs = [x, *counts, ports[KEY], ports[VALUE]], [y, *map(ports.get, PRESENT[:2])]
    model = models.build([attention], inputs, outputs, domains={"com.microsoft": 1})
    session = Session(model, providers=[(device, {"enableGraphCapture": "1"})])
    stream, plain = session.stateful(in_place=True, capacity=4), Session(model).stateful()
    assert stream.in_place == PRESENT[:2]
    for tokens in (TOKENS[:4], TOKENS[2:]):
        stream.reset(), plain.reset()
        for at, token in enumerate(tokens):
            feed = {"x": [[decoders.TABLE[token]]], "last": [at], "total": [at + 1]}
            np.testing.assert_allclose(stream.run(feed)["y"], plain.run(feed)["y"], atol=1e-4)


def gated():
    """A scatter, then an op that waits. Returns the session, and the op's two events."""
    reached, go = threading.Event(), threading.Event()

    @ortkit.op(domain="test", inputs=["float32"], outputs=["float32"])
    def Gate(x):
        reached.set()
        go.wait(60)
        return x

    proto = onnx.load_from_string(
        decoders.scattering([node("Gate", ["y"], ["z"], domain="test")], [tensor("z")])
    )
    proto.opset_import.append(helper.make_opsetid("test", 1))
    return Session(proto, ops=[Gate], log_level="fatal"), reached, go


@pytest.mark.parametrize("in_place", [False, True])
def test_a_cancelled_step_does_not_count(in_place):
    session, reached, go = gated()
    stream = session.stateful({"cache": "next"}, in_place=in_place)

    async def main():
        task = asyncio.create_task(stream.run_async(write(0, 1)))
        await asyncio.to_thread(reached.wait, 60)
        with pytest.raises(Error, match="under way"):
            await stream.run_async(write(1, 2))
        with pytest.raises(Error, match="under way"):
            stream.reset()
        task.cancel()
        await asyncio.wait([task])
        go.set()
        if in_place:
            with pytest.raises(FailError, match="stopped"):
                await stream.run_async(write(1, 2))
            stream.reset()
        return await stream.run_async(write(1, 2))

    assert asyncio.run(main())["z"] == 2


@pytest.mark.parametrize("keywords", [{}, {"in_place": True, "capacity": 8}])
def test_streams_decode_side_by_side_and_a_begun_step_outlasts_close(keywords):
    session = Session(decoders.grouped())
    streams = [session.stateful(**keywords) for _ in range(40)]

    async def main():
        await asyncio.gather(*(each.run_async(step([n % 10], 0)) for n, each in enumerate(streams)))
        steps = asyncio.gather(*(each.run_async(step([0, 5], 1)) for each in streams))
        await asyncio.sleep(0)
        session.close()
        return await steps

    for number, results in enumerate(asyncio.run(main())):
        assert_decoded(results["y"], [number % 10, 5])


@pytest.mark.posix
def test_a_forked_child_goes_on_with_buffers_of_its_own():
    run_python("""
        import os, ortkit
        from support.decoders import assert_decoded, grouped, step
        stream = ortkit.Session(grouped()).stateful(in_place=True, capacity=4)
        stream.run(step([1, 2], 0))
        if not os.fork():
            assert_decoded(stream.run(step([1, 7], 1))["y"], [1, 7])
            os._exit(0)
        assert os.wait()[1] == 0
        assert_decoded(stream.run(step([1, 2, 3], 2))["y"], [1, 2, 3])
    """)
