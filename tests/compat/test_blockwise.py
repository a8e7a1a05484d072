"""The official MatMulNBitsQuantizer, with ortkit's rounding in place of the extension's."""

import itertools

import numpy as np
import onnx
from support import models, need, run_python

need("onnxruntime")
need("onnx_ir")

QUANTIZE = """
    import itertools, logging, pathlib, onnx
    from onnxruntime.quantization import QuantFormat, matmul_nbits_quantizer as nbits
    logging.disable()
    kinds = [(2, "QOperator"), (4, "QOperator"), (8, "QOperator"), (4, "QDQ")]
    for path in pathlib.Path("..").glob("*.onnx"):
        for (bits, form), symmetric, size in itertools.product(kinds, (False, True), (16, 128)):
            config = nbits.DefaultWeightOnlyQuantConfig(
                size, symmetric, quant_format=QuantFormat[form], bits=bits
            )
            quantizer = nbits.MatMulNBitsQuantizer(onnx.load(path), algo_config=config)
            quantizer.process()
            onnx.save(quantizer.model.model, f"{path.stem}-{bits}-{form}-{symmetric}-{size}")
"""


def test_it_writes_the_same_files_as_under_the_official_package(tmp_path):
    random = np.random.default_rng(0)
    for rows, dtype in itertools.product((256, 70, 35, 33), ("float32", "float16")):
        weights = random.normal(size=(rows, rows // 5)).astype(dtype)
        weights[:, :3] = np.c_[np.zeros(rows), abs(weights[:, 1]), np.round(weights[:, 2] * 4) / 4]
        node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"], "product")
        x, y = (
            models.tensor(name, dtype, ["n", k])
            for name, k in zip("xy", weights.shape, strict=True)
        )
        model = models.proto([node], [x], [y], {"w": weights}, opset=21, ir=10)
        onnx.save(model, tmp_path / f"{rows}-{dtype}.onnx")
    written = []
    for name, start in (("official", "pass"), ("ours", "import ortkit.compat as c; c.install()")):
        (folder := tmp_path / name).mkdir()
        run_python(f"\n    {start}{QUANTIZE}", cwd=folder, quiet=False)
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    theirs, ours = written
    assert len(theirs) == 128
    assert all(b"MatMulNBits" in data or b"DequantizeLinear" in data for data in theirs.values())
    assert [name for name in theirs if ours[name] != theirs[name]] == []
