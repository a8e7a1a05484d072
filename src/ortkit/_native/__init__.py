"""The hot path: compiled where it could be built, else its Python twin."""

import os
import warnings
from typing import TYPE_CHECKING

COMPILED = False

if TYPE_CHECKING or os.environ.get("ORTKIT_PURE_PYTHON", "") not in ("", "0"):
    from ortkit._native import twin as native
else:
    try:
        import ortkit._native._compiled as native

        COMPILED = True
    except ImportError as error:
        from ortkit._native import twin as native

        warnings.warn(
            f"ortkit's compiled path is missing ({error}), so each call takes several times as "
            "long. Reinstall ortkit where a C compiler is available; `pip install --verbose` shows "
            "what the compiler says.",
            RuntimeWarning,
            stacklevel=2,
        )

__all__ = ["COMPILED", "native"]
