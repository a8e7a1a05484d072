"""Write a model of the Llama family as ONNX, from its safetensors, with no PyTorch.

    pip install huggingface_hub onnx safetensors
    python examples/decoder/export.py smollm2.onnx

The model is SmolLM2-135M-Instruct (by Hugging Face, Apache-2.0; a download of 270 MB). The graph
has the inputs and the operators of onnxruntime-genai's model builder, which exports many others.
"""

import argparse
import json
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
"""How many weights share a scale."""


class Writer:
    """Collects nodes and weights. Each method returns the name of the value that it makes."""

    def __init__(self, bits: int) -> None:
        self.bits, self.nodes, self.weights = bits, [], []

    def weight(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **attributes) -> str:
        outputs = outputs or [f"{op}{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def linear(self, x: str, matrix: np.ndarray, outputs: list[str] | None = None) -> str:
        """x @ matrix.T, with each weight rounded to `bits`."""
        blocks, middle = matrix.reshape(len(matrix), -1, BLOCK), 2 ** (self.bits - 1)
        scales = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-12) / (middle - 1)
        codes = (blocks / scales + (middle + 0.5)).astype(np.uint8)
        if self.bits == 4:
            codes = codes[..., ::2] | codes[..., 1::2] << 4
        return self.node(
            "MatMulNBits",
            *(x, self.weight(codes), self.weight(scales.ravel())),
            outputs=outputs,
            domain="com.microsoft",
            N=matrix.shape[0],
            K=matrix.shape[1],
            bits=self.bits,
            block_size=BLOCK,
            accuracy_level=4,  # multiply in int8
        )


def export(config_file: Path, weights_file: Path, bits: int = 8) -> onnx.ModelProto:
    """The model gives the logits of the last token alone. `bits` is 4 or 8."""
    config, stored = json.loads(config_file.read_bytes()), safe_open(weights_file, "numpy")
    heads, cached_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size, w = config["hidden_size"] // heads, Writer(bits)

    def read(name: str) -> np.ndarray:
        return stored.get_tensor(f"model.{name}.weight").astype(np.float32)

    def normalized(x: str, name: str) -> str:
        scale = w.weight(read(name))
        return w.node("SimplifiedLayerNormalization", x, scale, epsilon=config["rms_norm_eps"])

    # The mask says how much of the cache is filled, the new tokens included.
    one, axis = w.weight(np.array(1)), w.weight(np.array([1]))
    counts = w.node("ReduceSum", "attention_mask", axis, keepdims=0)
    last = w.node("Cast", w.node("Sub", counts, one), to=TensorProto.INT32)
    width = w.node("Gather", w.node("Shape", "attention_mask"), one)
    total = w.node("Cast", width, to=TensorProto.INT32)

    frequencies = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    angles = np.outer(np.arange(config["max_position_embeddings"]), frequencies)
    rotation = [w.weight(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]

    embeddings = read("embed_tokens")
    x = w.node("Gather", w.weight(embeddings.astype(np.float16)), "input_ids")
    x = w.node("Cast", x, to=TensorProto.FLOAT)
    caches = []
    for number in range(config["num_hidden_layers"]):
        layer, pair = f"layers.{number}", [f"{number}.key", f"{number}.value"]
        qkv = np.concatenate([read(f"{layer}.self_attn.{part}_proj") for part in "qkv"])
        attended = w.node(
            "GroupQueryAttention",
            *(w.linear(normalized(x, f"{layer}.input_layernorm"), qkv), "", ""),
            *(f"past_key_values.{name}" for name in pair),
            *(last, total, *rotation),
            outputs=[f"attended{number}", *(f"present.{name}" for name in pair)],
            domain="com.microsoft",
            num_heads=heads,
            kv_num_heads=cached_heads,
            do_rotary=1,
        )
        x = w.node("Add", x, w.linear(attended, read(f"{layer}.self_attn.o_proj")))
        inner = normalized(x, f"{layer}.post_attention_layernorm")
        gate, up = (w.linear(inner, read(f"{layer}.mlp.{part}_proj")) for part in ("gate", "up"))
        gated = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
        x = w.node("Add", x, w.linear(gated, read(f"{layer}.mlp.down_proj")))
        caches += pair
    x = w.node("Gather", x, w.weight(np.array([-1])), axis=1)
    w.linear(normalized(x, "norm"), embeddings, ["logits"])  # the head is tied to the embeddings

    def port(name: str, *shape: int | str, element: int = TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, element, ["batch_size", *shape])

    inputs = [
        port("input_ids", "sequence_length", element=TensorProto.INT64),
        port("attention_mask", "total_sequence_length", element=TensorProto.INT64),
        *(port(f"past_key_values.{n}", cached_heads, "past_sequence_length", size) for n in caches),
    ]
    outputs = [
        port("logits", 1, config["vocab_size"]),
        *(port(f"present.{n}", cached_heads, "total_sequence_length", size) for n in caches),
    ]
    return helper.make_model(
        helper.make_graph(w.nodes, "decoder", inputs, outputs, w.weights),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)],
        ir_version=8,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write SmolLM2-135M-Instruct as ONNX.")
    parser.add_argument("output", help="the model file to write")
    output = parser.parse_args().output
    files = (
        Path(hf_hub_download(REPOSITORY, name)) for name in ("config.json", "model.safetensors")
    )
    onnx.save(export(*files), output)
