"""`quantize.py` has the steps. Each kind of layer is planned in a file of its own."""
