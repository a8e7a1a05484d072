"""What the command does, as functions that return data."""

from ortkit.analysis.attribution import NodeTime, OperatorTime
from ortkit.analysis.benchmarking import Benchmark, Measurement, benchmark
from ortkit.analysis.feed_spec import FeedSpec
from ortkit.analysis.files import load_array, load_values
from ortkit.analysis.images import ImageSpec
from ortkit.analysis.inputs import Feed, complete_inputs
from ortkit.analysis.inspection import Inspection, inspect_model
from ortkit.analysis.installation import Installation, describe_installation
from ortkit.analysis.interface import ModelInterface, describe_model
from ortkit.analysis.labels import load_labels
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.profiling import Profile, profile_model
from ortkit.analysis.report import write_report
from ortkit.analysis.saving import save_values
from ortkit.analysis.summary import Summary, summarize
from ortkit.analysis.trial import Trial, try_model

__all__ = [
    "Benchmark",
    "Feed",
    "FeedSpec",
    "ImageSpec",
    "Inspection",
    "Installation",
    "Measurement",
    "ModelInterface",
    "ModelSpec",
    "NodeTime",
    "OperatorTime",
    "Profile",
    "Summary",
    "Trial",
    "benchmark",
    "complete_inputs",
    "describe_installation",
    "describe_model",
    "inspect_model",
    "load_array",
    "load_labels",
    "load_values",
    "profile_model",
    "save_values",
    "summarize",
    "try_model",
    "write_report",
]
