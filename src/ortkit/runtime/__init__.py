"""A loaded library, and the one Env that it has."""

from ortkit.runtime.env import Environment
from ortkit.runtime.runtime import Runtime, RuntimeLike, environment_of, load_runtime, runtime_of

__all__ = ["Environment", "Runtime", "RuntimeLike", "environment_of", "load_runtime", "runtime_of"]
