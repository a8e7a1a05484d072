"""Where `default_threads` was."""

from ortkit._base.cpus import default_threads

__all__ = ["default_threads"]
