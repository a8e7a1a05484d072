"""Each result as tables. The command prints them, and importing this lets a notebook show them."""

from ortkit.analysis.tables import bench, compare, inspect, profile, run, runtimes, tune  # noqa: F401
