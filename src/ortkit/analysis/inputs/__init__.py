"""A model's inputs: those that are given, and those that are made up."""

from ortkit.analysis.inputs.generated import Feed, complete_inputs
from ortkit.analysis.inputs.given import FeedSpec, Inputs, feed_for, files_read, shapes_of

# Pickles of release 0.1.0 look for Feed and complete_inputs here.
__all__ = ["Feed", "FeedSpec", "Inputs", "complete_inputs", "feed_for", "files_read", "shapes_of"]
