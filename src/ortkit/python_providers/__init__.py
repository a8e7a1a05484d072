"""Execution providers written in Python, and the one that runs nodes in `onnx.reference`."""
