"""The ops that take a serialized SentencePiece model."""

import base64
import binascii
from contextlib import suppress
from typing import Any

import numpy as np

import ortkit
from ortkit._base.wording import import_extra
from ortkit.contrib._kernels import (
    Array,
    contrib_op,
    output_count,
    parsing,
    row,
    single,
    strings,
    to_bytes,
    to_text,
)
from ortkit.errors import InputError


def _load(op: str, model: bytes) -> Any:
    library = import_extra("sentencepiece", extra="sentencepiece", purpose=op)
    with parsing(op, "model"):
        processor = library.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
    return processor


def _to_fairseq(ids: Array) -> Array:
    return np.select([ids == 0, ids == 1, ids == 2], [3, 0, 2], ids + 1).astype(np.int32)


def _from_fairseq(ids: Array) -> Array:
    return np.select([ids == 3, ids == 0, ids == 2], [0, 1, 2], ids - 1)


@contrib_op(
    inputs=["string", "int64", "float32", "bool", "bool", "bool", "bool?"],
    outputs=["int32", "int64", "int32?"],
    tokenizer=True,
)
class SentencepieceTokenizer:
    def __init__(self, *, model: bytes, context: ortkit.OpContext) -> None:
        with suppress(binascii.Error):
            model = base64.b64decode(model, validate=True)
        self._processor = _load("SentencepieceTokenizer", model)
        self._bos, self._eos = [self._processor.bos_id()], [self._processor.eos_id()]
        self._wants_starts = output_count(context, 3) > 2

    def __call__(
        self,
        texts: Array,
        nbest: Array,
        alpha: Array,
        add_bos: Array,
        add_eos: Array,
        reverse: Array,
        fairseq: Array | None = None,
    ) -> tuple[Array, ...]:
        try:
            before = self._bos if add_bos.item() else []
            after = self._eos if add_eos.item() else []
            step = -1 if reverse.item() else 1
        except ValueError:
            raise InputError("add_bos, add_eos and reverse must each be one value.") from None
        ids: list[int] = []
        starts: list[int] = []
        splits = [0]
        for text in texts.flat:
            data = to_bytes(text)
            if self._wants_starts:
                found = self._processor.Encode(data, return_type="offset_mapping")
                pieces, places = found["ids"], [start for start, _ in found["offsets"]]
                starts += ([0] * len(before) + places + [len(data)] * len(after))[::step]
            else:
                pieces = self._processor.Encode(data)
            ids += (before + pieces + after)[::step]
            splits.append(len(ids))
        result = np.array(ids, np.int32)
        if fairseq is not None and single(fairseq, "fairseq") and step == 1:
            result = _to_fairseq(result)
        if self._wants_starts:
            return result, np.array(splits, np.int64), np.array(starts, np.int32)
        return result, np.array(splits, np.int64)


@contrib_op(inputs=["int64", "bool?"], outputs=["string"], tokenizer=True)
class SentencepieceDecoder:
    def __init__(self, *, model: bytes) -> None:
        self._processor = _load("SentencepieceDecoder", model)
        self._size = self._processor.vocab_size()

    def __call__(self, ids: Array, fairseq: Array | None = None) -> Array:
        given = ids = row(ids, "The ids of SentencepieceDecoder")
        if fairseq is not None and single(fairseq, "fairseq"):
            ids = _from_fairseq(ids)
        outside = given[(ids < 0) | (ids >= self._size)]
        if outside.size:
            raise InputError(
                f"SentencepieceDecoder got the id {outside[0]}, but has {self._size} pieces."
            )
        data = self._processor.Decode(ids.tolist(), out_type=bytes) if ids.size else b""
        return strings([to_text(data)])
