"""BERT's tokenizer as a one-node model, with the vocabulary of all-MiniLM-L6-v2."""

import json
from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from tools import real_models

Feed = dict[str, np.ndarray]


def cases() -> dict[str, tuple[bytes, Callable[[str], Feed]]]:
    """For each label, a model and what to feed it for a text."""
    return {"BERT": (_bert(), lambda text: {"text": np.array([text], object)})}


def _bert() -> bytes:
    ids = json.loads(real_models.minilm_tokenizer().read_bytes())["model"]["vocab"]
    names, domain = ["ids", "type_ids", "mask"], "ai.onnx.contrib"
    vocabulary = "\n".join(sorted(ids, key=ids.get))
    node = helper.make_node(
        "BertTokenizer", ["text"], names, domain=domain, vocab_file=vocabulary, strip_accents=1
    )
    graph = helper.make_graph(
        [node],
        "bert",
        [helper.make_tensor_value_info("text", TensorProto.STRING, [1])],
        [helper.make_tensor_value_info(name, TensorProto.INT64, ["n"]) for name in names],
    )
    opsets = [helper.make_opsetid("", 15), helper.make_opsetid(domain, 1)]
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    return model
