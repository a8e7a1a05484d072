"""What a session and a run are configured with: frozen values, applied to the engine on use."""

from ortkit.options.run_options import LoraAdapter, RunOptions
from ortkit.options.session_options import Optimize, SessionKeywords, SessionOptions
from ortkit.options.weights import PrepackedWeights

__all__ = [
    "LoraAdapter",
    "Optimize",
    "PrepackedWeights",
    "RunOptions",
    "SessionKeywords",
    "SessionOptions",
]
