"""BpeDecoder: ids back to text."""

import math

from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array, strings, to_text
from ortkit.contrib.tokenizers._library import parsing
from ortkit.contrib.tokenizers._merging import BYTE_PIECES, SPACE_MARK
from ortkit.errors import InputError

_OP = "BpeDecoder"


def _numbered(content: bytes) -> dict[int, bytes]:
    """Lines of a number, then perhaps a tab and text. The first of a number wins."""
    fields = [line.partition(b"\t") for line in content.split(b"\n") if line.strip()]
    return {int(number): text for number, _, text in reversed(fields)}


def _spelled(piece: str, byte_of: dict[str, bytes]) -> bytes | None:
    if SPACE_MARK in byte_of:
        if piece in BYTE_PIECES:
            return bytes([BYTE_PIECES[piece]])
        return piece.replace(SPACE_MARK, " ").encode()
    try:
        return b"".join([byte_of[character] for character in piece])
    except KeyError:
        return None


@contrib_op(inputs=["int64"], outputs=["string"], tokenizer=True)
class BpeDecoder:
    def __init__(
        self,
        *,
        id_vocab: bytes,
        byte_decoder: bytes,
        added_tokens: bytes = b"",
        all_special_ids: bytes = b"",
        skip_special_tokens: bool = False,
        whitespace_token: bool = False,
        unk_token: bytes = b"<|endoftext|>",
    ) -> None:
        with parsing(_OP, "byte_decoder"):
            table = _numbered(byte_decoder)
            if not table:
                raise ValueError("it is empty")
            byte_of = {chr(point): bytes([int(byte)]) for point, byte in table.items()}
        with parsing(_OP, "id_vocab"):
            if not id_vocab:
                raise ValueError("it is empty")
            pieces = id_vocab.decode().removesuffix("\n").split("\n")
        self._pieces = {index: _spelled(piece, byte_of) for index, piece in enumerate(pieces)}
        with parsing(_OP, "added_tokens"):
            self._pieces.update(_numbered(added_tokens))
        with parsing(_OP, "all_special_ids"):
            self._special = set(_numbered(all_special_ids))
        self._skip, self._spaced, self._unknown = skip_special_tokens, whitespace_token, unk_token

    def __call__(self, ids: Array) -> Array:
        if not ids.ndim:
            raise InputError(f"The ids of {_OP} must have shape [n] or [rows, n], not [].")
        shape = ids.shape[:-1] or (1,)
        rows = ids.reshape(math.prod(shape), ids.shape[-1]).tolist()
        return strings([self._decode(row) for row in rows]).reshape(shape)

    def _decode(self, ids: list[int]) -> str:
        text, after_special = bytearray(), False
        for index, token in enumerate(ids):
            special, piece = token in self._special, self._pieces.get(token)
            if self._skip and (special or piece is None):
                continue
            spaced = self._spaced and special
            if spaced and index and not after_special:
                text += b" "
            text += self._unknown if piece is None else piece
            if spaced and index < len(ids) - 1:
                text += b" "
            after_special = special
        return to_text(bytes(text))


OPS = (BpeDecoder,)
