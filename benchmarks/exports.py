"""Public PyTorch models as ONNX files, exported on first use. That needs torch and transformers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.assets import assets_folder

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2 = "distilbert/distilgpt2"
_PICTURES = {"pixel_values": {0: "batch"}}


def distilbert_sst2() -> Path:
    def export(torch: Any, transformers: Any) -> tuple:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(SST2)
        ids = torch.tensor([[101, 2204, 2143, 102]] * 2)
        axes = {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask")}
        return model, lambda *feed: model(*feed).logits, (ids, ids.clamp(max=1)), axes, ["logits"]

    return _exported("distilbert_sst2", export)


def dinov2_small() -> Path:
    def export(torch: Any, transformers: Any) -> tuple:
        model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
        feed = (torch.zeros(1, 3, 224, 224),)
        return model, lambda x: model(x).last_hidden_state, feed, _PICTURES, ["last_hidden_state"]

    return _exported("dinov2_small", export)


def resnet50() -> Path:
    def export(torch: Any, transformers: Any) -> tuple:
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        return (
            model,
            lambda x: model(x).logits,
            (torch.zeros(1, 3, 224, 224),),
            _PICTURES,
            ["logits"],
        )

    return _exported("resnet50", export)


def distilgpt2() -> Path:
    """It takes `past.0` to `past.11`, keys and values in turn, and gives them back as `present`."""

    def export(torch: Any, transformers: Any) -> tuple:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            DISTILGPT2, attn_implementation="eager"
        )

        def step(ids: Any, *past: Any) -> tuple:
            cache = transformers.DynamicCache()
            for layer in range(6):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = model(ids, past_key_values=cache).logits
            return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

        feed = (torch.tensor([[464, 3290, 318]]), *(torch.zeros(1, 12, 2, 64) for _ in range(12)))
        axes = {"input_ids": {1: "tokens"}} | {f"past.{n}": {2: "past"} for n in range(12)}
        return model, step, feed, axes, ["logits", *(f"present.{n}" for n in range(12))]

    return _exported("distilgpt2", export)


def _exported(name: str, export: Callable[[Any, Any], tuple]) -> Path:
    path = assets_folder() / "exports" / f"{name}.onnx"
    if path.exists():
        return path
    import torch
    import transformers

    model, forward, feed, axes, outputs = export(torch, transformers)
    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": lambda _, *feed: forward(*feed)})()
    wrapper.model = model
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    names = {"input_names": list(axes), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(wrapper.eval(), feed, partial, opset_version=17, dynamo=False, **names)
    return partial.replace(path)
