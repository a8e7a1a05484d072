"""Tokenizers and regex ops, against the native library of onnxruntime-extensions.

A call is a whole `run` of a one-node model. The vocabularies are those of MiniLM, GPT-2 and T5.
Tokenizers remember the words that they have seen, so each round loads both sessions again, and
gives them each text only once. With pyarrow installed, a long text goes through one call into the
RE2 in Arrow, and pays nothing in Python for each match.
"""

import time
from functools import partial
from itertools import cycle, islice

import numpy as np
import onnxruntime
import onnxruntime_extensions as extensions
from onnx import TensorProto, helper, numpy_helper

import ortkit.contrib
from benchmarks import bpe_workloads, peers, tokenizer_workloads
from benchmarks.harness import Effort, interleave, loop, race
from benchmarks.report import Figure, Table
from benchmarks.samples import sentences

MOST_ROUNDS = 10
SENTENCES = 20
WARM_UP = "The quick brown fox, who hadn't eaten since 2019, jumps over the lazy dog."
LONG = 20_000
FASTER_WHEN_LONG = {"BERT", "GPT-2"}
PEER, OURS = "onnxruntime-extensions", "ortkit"
DOMAIN = "ai.onnx.contrib"


def measure(effort: Effort) -> list[Table]:
    effort = effort.at_most(MOST_ROUNDS)
    times = Table("Microseconds a call, best round (median round)", "Op and text")
    growth = Table("Time for 200 kB over the time for 20 kB", "Op", published=False)
    tokenizers = tokenizer_workloads.cases() | bpe_workloads.cases()
    texts = {"sentence": sentences()[-SENTENCES:], "20 kB": [prose(LONG)]}
    for label, (model, feed_for) in (tokenizers | regex_cases()).items():
        ours, peer = our_session(model), peer_session(model)
        runs = {PEER: partial(peer.run, None), OURS: ours.run}
        for size, some in texts.items():
            feeds = [feed_for(text) for text in some]
            for feed in feeds:
                for pair in zip(ours.run(feed).values(), peer.run(None, feed), strict=True):
                    np.testing.assert_array_equal(*pair)
            if label in tokenizers:
                once = partial(first_sight, model=model, warm_up=feed_for(WARM_UP), feeds=feeds)
                seconds = interleave({who: partial(once, who) for who in runs}, effort.rounds)
            else:
                turns = {
                    who: loop("f(next(x))", f=run, x=cycle(feeds)) for who, run in runs.items()
                }
                seconds = race(turns, effort)
            row = {who: Figure.best(each, scale=1e6) for who, each in seconds.items()}
            target = 1 if label in FASTER_WHEN_LONG and size != "sentence" else 1.5
            row[f"{OURS} / peer"] = Figure(row[OURS].value / row[PEER].value, at_most=target)
            times.rows[f"{label}, {size}"] = row
        loops = {
            str(size): loop("session.run(feed)", session=ours, feed=feed_for(prose(size)))
            for size in (LONG, 10 * LONG)
        }
        short, long = map(min, race(loops, effort).values())
        growth.rows[label] = {"Ratio": Figure(long / short, at_most=15)}
    return [times, growth]


def first_sight(who: str, model: bytes, warm_up: dict, feeds: list[dict]) -> float:
    """Seconds a call, on a new session that gets each feed once."""
    run = our_session(model).run if who == OURS else partial(peer_session(model).run, None)
    for _ in range(3):
        run(warm_up)
    start = time.perf_counter()
    for feed in feeds:
        run(feed)
    return (time.perf_counter() - start) / len(feeds)


def prose(size: int) -> str:
    return " ".join(islice(cycle(sentences()), size // 30))[:size].strip()


def our_session(model: bytes) -> ortkit.Session:
    return ortkit.Session(model, ops=ortkit.contrib.OPS, threads=1, runtime=peers.same_runtime())


def regex_cases() -> dict:
    replacements = {
        "RE2, one class": ("StringRegexReplace", r"[^\w ]+", " "),
        "RE2, groups": ("StringRegexReplace", r"(\w+)([.,])", r"\1 \2"),
        "ECMAScript, groups": ("StringECMARegexReplace", r"(\w+)([.,])", "$1 $2"),
    }
    return {
        label: (regex_model(*each), lambda text: {"text": np.array([text], object)})
        for label, each in replacements.items()
    }


def regex_model(op: str, pattern: str, rewrite: str) -> bytes:
    constants = {"pattern": pattern, "rewrite": rewrite}
    weights = [numpy_helper.from_array(np.array([v], object), k) for k, v in constants.items()]
    x, y = (helper.make_tensor_value_info(name, TensorProto.STRING, [1]) for name in ("text", "y"))
    node = helper.make_node(op, ["text", *constants], ["y"], domain=DOMAIN)
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid(DOMAIN, 1)]
    graph = helper.make_graph([node], op, [x], [y], weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def peer_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(extensions.get_library_path())
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
