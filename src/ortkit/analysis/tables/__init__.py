"""Each result as tables. The command prints them, and importing this lets a notebook show them."""

# ruff: noqa: F401

from ortkit.analysis.tables import bench, compare, inspect, optimize, profile, run, runtimes, tune
