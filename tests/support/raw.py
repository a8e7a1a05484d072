"""Small models, tokenizers and pictures for the tests of text, pictures and sound."""

import json
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdef", "é", "NA", "bad"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS) - 1, 4)).astype("f")
"""There is none for the last word, so the model fails on it."""


def model(graph, name="model.onnx", weights=None, **metadata):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}')
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, key) for key, value in (weights or {}).items()
    )
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, name)
    return name


def echo(type_, **metadata):
    return model(f"({type_} x) => ({type_} y) {{ y = Identity(x) }}", **metadata)


def encoder(shape="batch, tokens"):
    """A token's vector is its word's, plus its type."""
    inputs = ", ".join(
        f"int64[{shape}] {name}" for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    body = "v = Gather(table, input_ids) t = Gather(kinds, token_type_ids) hidden = Add(v, t)"
    weights = {"table": VECTORS, "kinds": np.float32([[0], [1]])}
    return model(f"({inputs}) => (float[{shape}, 4] hidden) {{ {body} }}", weights=weights)


def tokenizer(limit=None):
    """As many are published, it pads to a fixed length."""
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    truncation = {
        "direction": "Right",
        "max_length": limit,
        "strategy": "LongestFirst",
        "stride": 0,
    }
    definition = {
        "version": "1.0",
        "truncation": limit and truncation,
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
        },
    }
    return saved("tokenizer.json", definition)


def ids(text):
    return [2, *map(WORDS.index, text.split()), 3]


def mean_vector(text):
    mean = VECTORS[ids(text)].mean(axis=0)
    return mean / np.linalg.norm(mean)


def saved(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(name)
    else:
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def colours():
    """A classifier whose logits are a picture's mean red, green and blue."""
    body = "logits = ReduceMean<axes = [2, 3], keepdims = 0>(x)"
    return model(f"(float[n, 3, 4, 4] x) => (float[n, 3] logits) {{ {body} }}")


def plain(colour):
    return Image.new("RGB", (6, 5), colour)
