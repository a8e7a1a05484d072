"""Declare an operator under the domains that models know it by."""

from collections.abc import Callable, Sequence
from typing import Any

import ortkit

DOMAIN = "ai.onnx.contrib"
TOKENIZER_DOMAIN = "com.microsoft.extensions"


def contrib_op(
    *,
    inputs: Sequence[str],
    outputs: Sequence[str],
    name: str | None = None,
    tokenizer: bool = False,
    **settings: Any,
) -> Callable[[Callable[..., Any]], ortkit.Op]:
    """`ortkit.op` for an op that gives way to the user's own. `settings` are passed on."""
    settings = {"inputs": inputs, "outputs": outputs, "name": name, "replaceable": True, **settings}

    def declare(kernel: Callable[..., Any]) -> ortkit.Op:
        if tokenizer:
            kernel = ortkit.op(TOKENIZER_DOMAIN, **settings)(kernel)
        return ortkit.op(DOMAIN, **settings)(kernel)

    return declare
