"""Train the example digit classifier, and save it with a few images it never saw.

    pip install onnx scikit-learn
    python examples/digits/train.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0), as shipped with scikit-learn: 8x8 images with pixels from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
BRIGHTEST = 16
SAMPLES = 10


def export(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "brightest": BRIGHTEST,
        "hidden_weights": network.coefs_[0],
        "hidden_bias": network.intercepts_[0],
        "output_weights": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }
    nodes = [
        helper.make_node("Div", ["pixels", "brightest"], ["scaled"], "scale"),
        helper.make_node("Gemm", ["scaled", "hidden_weights", "hidden_bias"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["features"], "relu"),
        helper.make_node(
            "Gemm", ["features", "output_weights", "output_bias"], ["logits"], "output"
        ),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax", axis=1),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(np.asarray(w, np.float32), name) for name, w in weights.items()],
    )
    # IR 8 and opset 13 load in every runtime that ortkit supports.
    return helper.make_model(
        graph,
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 13)],
        producer_name="ortkit examples",
        doc_string="Classifies 8x8 handwritten digits whose pixels run from 0 to 16.",
    )


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(
        pixels.astype(np.float32), labels, test_size=0.2, stratify=labels, random_state=0
    )
    network = MLPClassifier(hidden_layer_sizes=[32], max_iter=1000, random_state=0)
    network.fit(train_pixels / BRIGHTEST, train_labels)

    model = export(network)
    onnx.checker.check_model(model, full_check=True)
    (probabilities,) = ReferenceEvaluator(model).run(None, {"pixels": test_pixels})
    correct = np.sum(probabilities.argmax(axis=1) == test_labels)
    print(f"{correct} of {len(test_labels)} held-out images correct")

    credit = "Optical Recognition of Handwritten Digits, E. Alpaydin and C. Kaynak, CC BY 4.0"
    helper.set_model_props(model, {"training_data": credit})
    onnx.save(model, HERE / "digits.onnx")
    np.save(HERE / "samples.npy", test_pixels[:SAMPLES])
    np.save(HERE / "labels.npy", test_labels[:SAMPLES].astype(np.int64))


if __name__ == "__main__":
    main()
