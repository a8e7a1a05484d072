"""A program that knows only `onnxruntime`. It prints what three packages compute, as JSON."""

import json
import sys
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from faster_whisper import vad
from magika import Magika


def file_types():
    table = "name,size\n" + "".join(f"item{n},{n * 37}\n" for n in range(60))
    samples = [Path(json.__file__).read_bytes(), table.encode()]
    results = map(Magika().identify_bytes, samples)
    return [(str(result.output.label), result.score.hex()) for result in results]


def embeddings(folder):
    TextEmbedding.add_custom_model(
        "local/minilm", PoolingType.MEAN, True, ModelSource(hf="local/minilm"), dim=384
    )
    model = TextEmbedding(
        "local/minilm", cache_dir=folder, specific_model_path=folder, local_files_only=True
    )
    sentences = ["A cat sleeps.", "The kitten is napping on the sofa.", "Interest rates rose."]
    return [vector.tolist() for vector in model.embed(sentences)]


def speech():
    time = np.arange(512 * 64) / 16000
    voice = sum(np.sin(2 * np.pi * n * (120 * time + 15 * time**2)) / n for n in range(1, 20))
    audio = (0.2 * voice * np.sin(2 * np.pi * 2 * time) ** 2).astype(np.float32)
    return vad.get_vad_model()(audio).ravel().tolist(), vad.get_speech_timestamps(audio)


if __name__ == "__main__":
    found = {"magika": file_types(), "fastembed": embeddings(sys.argv[1]), "vad": speech()}
    found["extension"] = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    print(json.dumps(found))
