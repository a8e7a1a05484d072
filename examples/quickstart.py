"""Classify handwritten digits with the model in examples/digits."""

from pathlib import Path

import numpy as np

import ortkit

DIGITS = Path(__file__).parent / "digits"

pixels = np.load(DIGITS / "samples.npy")
labels = np.load(DIGITS / "labels.npy")

with ortkit.Session(DIGITS / "digits.onnx") as session:
    probabilities = session.run({"pixels": pixels})["probabilities"]
    path = "compiled" if session.runtime.compiled else "pure-Python"
    print(f"ONNX Runtime {session.runtime.version}, on ortkit's {path} path")

predictions = probabilities.argmax(axis=1)
for label, prediction, scores in zip(labels, predictions, probabilities, strict=True):
    print(f"a handwritten {label} is read as {prediction} ({scores[prediction]:.1%})")
print(f"{np.sum(predictions == labels)} of {len(labels)} correct")
