"""ortkit's speed and memory targets. Run ``python -m benchmarks --help``."""

import os

# The official package reads this when it is imported, which can be before ortkit loads anything.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
