"""Hugging Face's `tokenizers`, 0.2x or 1.x, as a function from text to ids."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ortkit._base.wording import import_extra
from ortkit.contrib._values import Array, malformed
from ortkit.errors import Error, InputError, OpError

Json = dict[str, Any]


def _is_failure(error: BaseException) -> bool:
    # A Rust panic is no `Exception`, and its class cannot be imported.
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


@contextmanager
def parsing(op: str, attribute: str) -> Iterator[None]:
    """Blame the attribute for whatever goes wrong inside."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, Error | MemoryError) or not _is_failure(error):
            raise
        reason = f"it lacks {error}" if isinstance(error, KeyError) else ascii(str(error))[1:-1]
        raise malformed(op, attribute, reason[:300]) from error


def json_object(content: bytes) -> Json:
    parsed = json.loads(content)
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


class Tokenizer:
    def __init__(self, op: str, model: Json, splitters: Sequence[Json] = ()) -> None:
        library = import_extra("tokenizers", extra="tokenizers", purpose=op)
        splitter = {"type": "Sequence", "pretokenizers": splitters} if splitters else None
        description = {"version": "1.0", "model": model, "pre_tokenizer": splitter}
        built = library.Tokenizer.from_str(json.dumps(description))
        self._op, self._compiled = op, hasattr(built, "compile")
        self._encode = (built.compile() if self._compiled else built).encode

    def __call__(self, text: str) -> Array:
        try:
            encoding = self._encode(text)
        except BaseException as error:
            if not _is_failure(error):
                raise
            utf8(self._op, text)
            raise OpError(f"{self._op} failed inside `tokenizers`: {error}") from error
        if self._compiled:
            return np.from_dlpack(encoding.ids_dlpack)
        return np.array(encoding.ids, np.int64)


def utf8(op: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The text given to {op} is not valid UTF-8.") from None
