"""`ortkit score` on texts and pictures, as a whole process: speed, agreement and memory.

fastembed gets the same float32 file and threads. Its release 0.10 also groups texts by length, so
both programs spend most of their time in the same matrix products.
"""

import csv
import os
import random
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from PIL import Image

from benchmarks import exports, peers, samples
from benchmarks.harness import Effort, interleave
from benchmarks.report import Figure, Table
from benchmarks.suites.score import GROWTH_ALLOWED, OURS, seconds_for
from ortkit import rewrite
from ortkit.analysis import TextSpec
from ortkit.scoring import read_samples, score_files
from tools import real_models, real_packages

SENTENCES, FEWEST_TEXTS, FEWEST_PICTURES = 2000, 20_000, 200
ENCODER, CLASSIFIER = "sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50"
TARGETS = {"ortkit": 2, "ortkit, quantized": 3.3}

FASTEMBED = """
packages, folder, threads = sys.argv[1:]
sys.path.insert(0, packages)
import csv, numpy
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
name = "local/minilm"
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
model = TextEmbedding(
    name, cache_dir=".", specific_model_path=folder, local_files_only=True, threads=int(threads)
)
with open("texts.csv", encoding="utf-8", newline="") as file:
    numpy.save("peer.npy", list(model.embed([row["body"] for row in csv.DictReader(file)])))
"""


def measure(effort: Effort) -> list[Table]:
    with tempfile.TemporaryDirectory() as name:
        return [*speed(Path(name), effort), memory(Path(name)), agreement(Path(name))]


def speed(folder: Path, effort: Effort) -> list[Table]:
    model, text = real_models.minilm(), TextSpec(real_models.minilm_tokenizer(), "body")
    save_texts(folder / "samples.csv", 128, seed=1)
    feeds = read_samples(model, folder / "samples.csv", text=text)
    rewrite.quantize(model, folder / "small.onnx", feeds)
    peer = [str(real_packages.packages_folder()), str(real_models.minilm_folder())]
    tables = []
    for threads in map(str, sorted({1, os.cpu_count()})):
        flags = [*embedding("texts.csv"), "--threads", threads, "-o"]
        programs = {
            "fastembed": (FASTEMBED, [*peer, threads]),
            "ortkit": (OURS, ["score", str(model), *flags, "ours.parquet"]),
            "ortkit, quantized": (OURS, ["score", "small.onnx", *flags, "small.parquet"]),
        }
        save_texts(folder / "texts.csv", 10)
        for program in programs.values():  # compiles the bytecode, as installing would have
            seconds_for(folder, *program, [])
        save_texts(folder / "texts.csv", SENTENCES)
        peaks = {name: [] for name in programs}
        samplers = {n: partial(seconds_for, folder, *programs[n], peaks[n]) for n in programs}
        seconds = interleave(samplers, max(1, effort.rounds // 50))
        ours = vectors(folder / "ours.parquet")
        np.testing.assert_allclose(ours, np.load(folder / "peer.npy"), atol=1e-4)

        title = f"MiniLM on {SENTENCES:,} texts of mixed length, --threads {threads}"
        table = Table(f"{title}, best round (median round)", "Program")
        for name in programs:
            table.rows[name] = {
                "Seconds": Figure.best(seconds[name], scale=1),
                "Ratio": Figure(min(seconds["fastembed"]) / min(seconds[name]), TARGETS.get(name)),
                "Peak MB": Figure(max(peaks[name])),
            }
        tables.append(table)
    return tables


def memory(folder: Path) -> Table:
    """The models are slight, so that any growth of the reader's or the writer's shows."""
    save_model(
        folder / "words.onnx",
        "(int64[n, t] input_ids) => (float[n, t, 384] y) { y = Gather(w, input_ids) }",
        w=np.random.default_rng(0).random((30522, 384), "f"),
    )
    save_model(
        folder / "colours.onnx",
        "(float[n, 3, 224, 224] x) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(x) }",
    )
    (folder / "many").mkdir()
    Image.open(samples.photographs()[0]).save(folder / "one.jpg")

    def texts(count: int) -> list[str]:
        save_texts(folder / "many.csv", count)
        return ["words.onnx", *embedding("many.csv")]

    def pictures(count: int) -> list[str]:
        for number in range(len(os.listdir(folder / "many")), count):
            os.link(folder / "one.jpg", folder / "many" / f"{number}.jpg")
        return ["colours.onnx", "many", "--resize", "256", "--top", "3"]

    table = Table("Memory for ten times the data", "Data")
    for job, fewest in ((texts, FEWEST_TEXTS), (pictures, FEWEST_PICTURES)):
        seconds_for(folder, OURS, ["score", *job(10), "-o", "out.parquet"], [])
        peaks = []
        for count in (fewest, 10 * fewest):
            seconds = seconds_for(folder, OURS, ["score", *job(count), "-o", "out.parquet"], peaks)
            most = round(peaks[0] * GROWTH_ALLOWED) if count > fewest else None
            table.rows[f"{count:,} {job.__name__}"] = {
                "Seconds": Figure(seconds),
                "Peak MB": Figure(peaks[-1], at_most=most),
            }
    return table


def agreement(folder: Path) -> Table:
    from sentence_transformers import SentenceTransformer
    from transformers import pipeline

    texts = save_texts(folder / "texts.csv", 200, longest=20)
    real_models.from_hub(ENCODER, "sentence_bert_config.json")
    text = TextSpec(real_models.from_hub(ENCODER, "tokenizer.json"), "body")
    result = folder / "out.parquet"
    score_files(real_models.minilm(), folder / "texts.csv", result, text=text, pool="mean")
    difference = np.abs(vectors(result) - SentenceTransformer(ENCODER).encode(texts)).max()

    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(real_models.from_hub(CLASSIFIER, name), folder)
    files = [str(each) for each in samples.photographs()]
    score_files(exports.resnet50(), files, result, labels=folder / "config.json", top=3)
    expected = pd.DataFrame(
        {f"{key}_{n}": each[key] for n, each in enumerate(best, 1) for key in ("label", "score")}
        for best in pipeline("image-classification", CLASSIFIER)(files, top_k=3)
    )
    found = pd.read_parquet(result)[expected.columns]
    same = (found == expected).filter(like="label").to_numpy().mean()
    apart = (found.filter(like="score") - expected.filter(like="score")).abs().to_numpy().max()

    table, largest = Table("Agreement", "With"), "Largest difference, in millionths"
    table.rows["sentence-transformers, MiniLM"] = {largest: Figure(difference * 1e6, at_most=100)}
    table.rows["The transformers pipeline, ResNet-50"] = {
        largest: Figure(apart * 1e6),
        "Same three labels, %": Figure(same * 100, at_least=100),
    }
    return table


def embedding(source: str) -> list[str]:
    flags = ["--text", "body", "--tokenizer", str(real_models.minilm_tokenizer()), "--pool", "mean"]
    return [source, *flags, "--keep", "id", "--runtime", str(peers.same_runtime().path)]


def vectors(path: Path) -> np.ndarray:
    return np.stack(pd.read_parquet(path)["embedding"])


def save_texts(path: Path, count: int, seed: int = 0, longest: int = 4) -> list[str]:
    """From a few words to several sentences."""
    chance, sentences = random.Random(seed), samples.sentences()
    texts = []
    for _ in range(count):
        words = " ".join(chance.sample(sentences, chance.choice([1, 1, 1, 2, longest]))).split()
        texts.append(" ".join(words[chance.randrange(len(words) // 2) :]))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "body"), *enumerate(texts)])
    return texts


def save_model(path: Path, graph: str, **weights: np.ndarray) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 15]> graph {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    onnx.save(model, path)
