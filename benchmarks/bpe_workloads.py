"""One-node models of GPT-2's and T5's tokenizers, which run on ortkit and on the native library."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tools import real_models

DOMAIN = "ai.onnx.contrib"


def _model(op, outputs, constants, **attributes):
    node = helper.make_node(op, ["text", *constants], list(outputs), domain=DOMAIN, **attributes)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info("text", TensorProto.STRING, ["n"])],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _feed_for(text):
    return {"text": np.array([text], object)}


def cases():
    """{label: (model bytes, feed_for(text))}"""
    gpt2 = _model(
        "GPT2Tokenizer",
        {"ids": TensorProto.INT64, "mask": TensorProto.INT64},
        {},
        vocab=real_models.gpt2_vocab().read_bytes(),
        merges=real_models.gpt2_merges().read_bytes(),
    )
    t5 = _model(
        "SentencepieceTokenizer",
        {"ids": TensorProto.INT32, "splits": TensorProto.INT64},
        {
            "nbest": np.zeros(1, np.int64),
            "alpha": np.zeros(1, np.float32),
            "add_bos": np.array([False]),
            "add_eos": np.array([True]),
            "reverse": np.array([False]),
        },
        model=real_models.t5_sentencepiece().read_bytes(),
    )
    return {"GPT-2": (gpt2, _feed_for), "SentencePiece": (t5, _feed_for)}
