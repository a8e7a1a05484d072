"""What a session and a run are configured with: frozen values, applied to the engine on use."""

from ortkit.options.session_options import Optimize, SessionKeywords, SessionOptions

__all__ = ["Optimize", "SessionKeywords", "SessionOptions"]
