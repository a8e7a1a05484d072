"""What the command does, as functions that return data. A notebook shows a result as tables.

A model is a path, an hf:// address, a `ModelSpec`, or a `Session`, which stays open. Inputs are a
dictionary of them all, a `FeedSpec`, or nothing, to have them all made up.

Work that needs other options, such as profiling, optimising, tuning or a sweep, loads a session's
file again. It raises `UnsupportedError` if the session has no file, or the file has changed.
"""

from ortkit._base.pickles import publish
from ortkit.analysis import tables  # noqa: F401  # for notebooks
from ortkit.analysis.agreement import Agreement, Difference, compare_outputs
from ortkit.analysis.commands.bench import Benchmark, Measurement, benchmark_model
from ortkit.analysis.commands.compare import (
    Comparison,
    Divergence,
    Side,
    compare_models,
    compare_with_saved,
    find_divergence,
)
from ortkit.analysis.commands.compare_samples import SampleComparison, compare_samples
from ortkit.analysis.commands.inspect import (
    Contents,
    Declaration,
    Inspection,
    ModelInterface,
    StoredTensor,
    describe_model,
    inspect_model,
)
from ortkit.analysis.commands.optimize import Optimization, optimize_model
from ortkit.analysis.commands.profile import Profile, profile_model
from ortkit.analysis.commands.report import write_report
from ortkit.analysis.commands.run import Trial, try_model
from ortkit.analysis.commands.runtimes import (
    Installation,
    LibraryInfo,
    describe_installation,
    install_runtime,
    remove_runtime,
)
from ortkit.analysis.commands.tune import Candidate, Search, tune_model
from ortkit.analysis.fidelity import Fidelity
from ortkit.analysis.files import load_array, load_labels, load_values, save_values
from ortkit.analysis.inputs import Feed, FeedSpec, complete_inputs
from ortkit.analysis.inputs.images import ImageSpec
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TextSpec
from ortkit.analysis.layers import Layer
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.nan_origin import NanOrigin, find_nan
from ortkit.analysis.summary import Ranked, Summary, summarize
from ortkit.analysis.timing import Bin, Latency
from ortkit.analysis.trace import NodeTime, OperatorTime

__all__ = [
    "Agreement",
    "Benchmark",
    "Bin",
    "Candidate",
    "Comparison",
    "Contents",
    "Declaration",
    "Difference",
    "Divergence",
    "Feed",
    "FeedSpec",
    "Fidelity",
    "ImageSpec",
    "Inspection",
    "Installation",
    "Latency",
    "Layer",
    "LibraryInfo",
    "Measurement",
    "ModelInterface",
    "ModelSpec",
    "NanOrigin",
    "NodeTime",
    "OperatorTime",
    "Optimization",
    "Profile",
    "Ranked",
    "SampleComparison",
    "Search",
    "Side",
    "SoundSpec",
    "StoredTensor",
    "Summary",
    "TextSpec",
    "Trial",
    "benchmark_model",
    "compare_models",
    "compare_outputs",
    "compare_samples",
    "compare_with_saved",
    "complete_inputs",
    "describe_installation",
    "describe_model",
    "find_divergence",
    "find_nan",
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

publish(__name__, __all__)
