"""What the command does, as functions that return data."""

from ortkit.analysis.inputs import complete_inputs, load_array
from ortkit.analysis.installation import Installation, describe_installation
from ortkit.analysis.interface import ModelInterface, describe_model
from ortkit.analysis.summary import Summary, summarize
from ortkit.analysis.trial import Trial, try_model

__all__ = [
    "Installation",
    "ModelInterface",
    "Summary",
    "Trial",
    "complete_inputs",
    "describe_installation",
    "describe_model",
    "load_array",
    "summarize",
    "try_model",
]
