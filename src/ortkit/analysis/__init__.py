"""What the command does, as functions that return data."""

from ortkit.analysis.agreement import Agreement, Difference, compare_outputs
from ortkit.analysis.attribution import NodeTime, OperatorTime
from ortkit.analysis.benchmarking import Benchmark, Measurement, benchmark_model
from ortkit.analysis.comparison import Comparison, compare_models, compare_with_saved
from ortkit.analysis.divergence import Divergence, find_divergence
from ortkit.analysis.feed_spec import FeedSpec
from ortkit.analysis.files import load_array, load_values
from ortkit.analysis.images import ImageSpec
from ortkit.analysis.inputs import Feed, complete_inputs
from ortkit.analysis.inspection import Inspection, inspect_model
from ortkit.analysis.installation import Installation, describe_installation
from ortkit.analysis.interface import ModelInterface, describe_model
from ortkit.analysis.labels import load_labels
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.optimizing import Optimization, optimize_model
from ortkit.analysis.profiling import Profile, profile_model
from ortkit.analysis.report import write_report
from ortkit.analysis.runtimes import install_runtime, remove_runtime
from ortkit.analysis.saving import save_values
from ortkit.analysis.summary import Summary, summarize
from ortkit.analysis.trial import Trial, try_model
from ortkit.analysis.tuning import Candidate, Search, tune_model

__all__ = [
    "Agreement",
    "Benchmark",
    "Candidate",
    "Comparison",
    "Difference",
    "Divergence",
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
    "Optimization",
    "Profile",
    "Search",
    "Summary",
    "Trial",
    "benchmark_model",
    "compare_models",
    "compare_outputs",
    "compare_with_saved",
    "complete_inputs",
    "describe_installation",
    "describe_model",
    "find_divergence",
    "inspect_model",
    "install_runtime",
    "load_array",
    "load_labels",
    "load_values",
    "optimize_model",
    "profile_model",
    "remove_runtime",
    "save_values",
    "summarize",
    "try_model",
    "tune_model",
    "write_report",
]
