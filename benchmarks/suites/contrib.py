"""Tokenizers and regex ops, against the native library of onnxruntime-extensions."""

import random
import re
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
import onnxruntime_extensions as extensions
from onnx import TensorProto, helper, numpy_helper

import ortkit.contrib
from benchmarks import bpe_workloads, peers, tokenizer_workloads
from benchmarks.harness import Effort, loop, race
from benchmarks.report import Figure, Table

MOST_ROUNDS = 20
SENTENCE = "The quick brown fox, who hadn't eaten since 2019, jumps over the lazy dog."
LONG = 20_000
FASTER_WHEN_LONG = {"BERT", "GPT-2"}
PEER, OURS = "onnxruntime-extensions", "ortkit"
DOMAIN = "ai.onnx.contrib"


def measure(effort: Effort) -> list[Table]:
    effort = effort.at_most(MOST_ROUNDS)
    times = Table("Microseconds a call, best round (median round)", "Op and text")
    growth = Table("Time for 200 kB over the time for 20 kB", "Op")
    cases = {**tokenizer_workloads.cases(), **bpe_workloads.cases(), **regex_cases()}
    for label, (model, feed_for) in cases.items():
        ours = ortkit.Session(
            model, ops=ortkit.contrib.OPS, threads=1, runtime=peers.same_runtime()
        )
        peer = peer_session(model)
        for size, text in {"sentence": SENTENCE, "20 kB": prose(LONG)}.items():
            feed = feed_for(text)
            for result, expected in zip(ours.run(feed).values(), peer.run(None, feed), strict=True):
                np.testing.assert_array_equal(result, expected)
            loops = {
                PEER: loop("session.run(None, feed)", session=peer, feed=feed),
                OURS: loop("session.run(feed)", session=ours, feed=feed),
            }
            row = {who: Figure.best(each, scale=1e6) for who, each in race(loops, effort).items()}
            target = 1 if label in FASTER_WHEN_LONG and text != SENTENCE else 1.5
            row["Ratio"] = Figure(row[OURS].value / row[PEER].value, at_most=target)
            times.rows[f"{label}, {size}"] = row
        loops = {
            str(size): loop("session.run(feed)", session=ours, feed=feed_for(prose(size)))
            for size in (LONG, 10 * LONG)
        }
        short, long = map(min, race(loops, effort).values())
        growth.rows[label] = {"Ratio": Figure(long / short, at_most=15)}
    return [times, growth]


def prose(size: int) -> str:
    """Sentences of Python's language reference, which every installation has."""
    text = " ".join(" ".join(topics.values()).encode("ascii", "ignore").decode().split())
    sentences = re.findall(r"[A-Z][a-z][\w ,()\"'-]{30,300}\.", text)
    return " ".join(random.Random(0).choices(sentences, k=size // 30))[:size].strip()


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
