"""The folder that `python -m ortkit.compat` puts on PYTHONPATH."""
