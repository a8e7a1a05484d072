"""From a model and its options to a session of the engine. Start reading at `load.py`."""
