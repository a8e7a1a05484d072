"""HfJsonTokenizer: the byte-pair or Unigram model of a `tokenizer.json`.

Like upstream it reads only parts of the file: `tokenizers`, given all of it, would give other ids.
"""

import base64
import json
from typing import NamedTuple

import numpy as np

import ortkit
from ortkit.contrib._kernels import Array, contrib_op, output_count, parsing, single
from ortkit.contrib.tokenizers._merging import (
    GPT2_PATTERN,
    LLAMA_PATTERN,
    SPACE_MARK,
    ByteLevel,
    CharacterLevel,
    Json,
    Tokenizer,
    checked_id,
    json_object,
    merge_pairs,
    utf8,
)
from ortkit.contrib.tokenizers.bpe import Encoder, Markers, Outputs, any_of
from ortkit.errors import OpError

_OP = "HfJsonTokenizer"
_UNIGRAM = {"", "ChatGLM", "DebertaV2", "T5", "XLMRoberta"}
_BYTE_PAIR = {
    *("Baichuan", "CLIP", "CodeGen", "CodeLlama", "GPT2", "GPTNeoX", "Gemma", "Llama", "Phi3"),
    *("PreTrained", "Qwen2", "TokenizersBackend", "Whisper"),
}
_STARTING_BY_DEFAULT = {"CodeLlama", "Gemma", "Llama", "Phi3"}


class _Config(NamedTuple):
    family: str
    start: str
    end: str
    pad: str
    add_start: bool | None
    add_end: bool | None
    added: list[Json]


def _read_config(config: Json) -> _Config:
    name = config.get("tokenizer_class", "")
    family = name.removesuffix("Fast").removesuffix("Tokenizer")
    if family not in _UNIGRAM | _BYTE_PAIR:
        raise ValueError(f"the tokenizer_class {name!r} is not supported")
    if not family:  # only early XLM-RoBERTa files name no class
        return _Config(family, "<s>", "</s>", "", True, True, [])
    flags = config.get("add_bos_token"), config.get("add_eos_token")
    add_start, add_end = {"T5": (False, True), "ChatGLM": (False, False)}.get(family, flags)
    added = [
        {**token, "content": str(token["content"]), "id": checked_id(int(key))}
        for key, token in config.get("added_tokens_decoder", {}).items()
    ]
    tokens = (config.get(key) or "" for key in ("bos_token", "eos_token"))
    start, end = (token if isinstance(token, str) else token["content"] for token in tokens)
    return _Config(family, start, end, str(config.get("pad_token")), add_start, add_end, added)


def _wrapping(config: _Config, description: Json) -> tuple[bool, bool]:
    """Whether to add the start and the end token. The post-processor may ask for them too."""
    start, end = bool(config.add_start), bool(config.add_end)
    if config.start and not start:
        template = json.dumps(description.get("post_processor"), ensure_ascii=False)
        usual = config.add_start is None and config.family in _STARTING_BY_DEFAULT
        start = usual or config.start in template
        end = end or (bool(config.end) and config.end in template)
    return start, end


def _model(family: str, description: Json) -> ByteLevel | CharacterLevel:
    vocab = {piece: checked_id(value) for piece, value in description["model"]["vocab"].items()}
    merges = merge_pairs(description["model"]["merges"])
    splitter = description.get("pre_tokenizer") or {}
    splits = [step for step in splitter.get("pretokenizers", [splitter]) if "pattern" in step]
    patterns = [step["pattern"]["Regex"] for step in splits if "Regex" in step["pattern"]]
    decoders = (description.get("decoder") or {}).get("decoders", [])
    marks = [step.get("replacement") or step.get("pattern", {}).get("String") for step in decoders]
    if SPACE_MARK not in marks:
        usual = LLAMA_PATTERN if family == "Llama" else GPT2_PATTERN
        return ByteLevel(_OP, vocab, merges, patterns or [usual], word_ends=family == "CLIP")
    unsplit = "String" in splitter.get("pattern", {})
    prefix = not unsplit and any(
        step.get("add_prefix_space") or (step["type"] == "Strip" and step["content"] == " ")
        for step in decoders
    )
    patterns = [] if unsplit or family == "Gemma" else patterns or [LLAMA_PATTERN]
    return CharacterLevel(_OP, vocab, merges, patterns, prefix=prefix)


def _byte_pair(config: _Config, description: Json, outputs: int) -> Encoder:
    tokens = {each["content"]: each for each in config.added + description.get("added_tokens", [])}
    added = {text: checked_id(token["id"]) for text, token in tokens.items()}
    model = _model(config.family, description)
    byte_level = isinstance(model, ByteLevel)
    start, end = _wrapping(config, description)
    # Upstream gives a token only the first of its roles, and id 0 to the others.
    end_id = 0 if config.end == config.start else added.get(config.end, 0)
    pad_id = 0 if config.pad in (config.start, config.end) else added.get(config.pad, 0)
    return Encoder(
        model=model,
        markers=Markers(added, {}, {text for text, token in tokens.items() if token.get("rstrip")}),
        start=[added.get(config.start, 0)] if start else [],
        end=[end_id] if end and byte_level else [],
        pad=pad_id,
        clip=byte_level and config.family == "CLIP",
        output_count=outputs,
    )


@contrib_op(inputs=["string"], outputs=["int64", "int64?", "int64?"], tokenizer=True)
class HfJsonTokenizer:
    def __init__(
        self, *, tokenizer_vocab: bytes, tokenizer_config: bytes, context: ortkit.OpContext
    ) -> None:
        with parsing(_OP, "tokenizer_config"):
            config = _read_config(json_object(tokenizer_config))
        self._encode: Encoder | _Unigram
        with parsing(_OP, "tokenizer_vocab"):
            description = json_object(tokenizer_vocab)
            if config.family in _BYTE_PAIR:
                self._encode = _byte_pair(config, description, output_count(context, 3))
                return
            if output_count(context, 1) > 1:
                raise OpError(f"{_OP} gives no mask or offsets with a Unigram tokenizer.")
            start = [config.start] if config.add_start else []
            self._encode = _Unigram(_OP, description, start, [config.end] if config.add_end else [])

    def __call__(self, texts: Array) -> Outputs:
        return self._encode(texts)


class _CharacterMap:
    """SentencePiece's compiled normalisation: a double-array trie, then its replacements.

    `tokenizers` applies it by graphemes rather than by longest match, and loses combining marks.
    """

    def __init__(self, blob: bytes) -> None:
        size = int.from_bytes(blob[:4], "little")
        if not 0 < size < len(blob) - 4:
            raise ValueError("its precompiled_charsmap is cut short")
        self._units: list[int] = np.frombuffer(blob, "<u4", size // 4, 4).tolist()
        self._replacements = blob[4 + size :]

    def __call__(self, data: bytes) -> bytes:
        result, position = bytearray(), 0
        while position < len(data):
            position, replacement = self._longest(data, position)
            result += replacement
        return bytes(result)

    def _longest(self, data: bytes, start: int) -> tuple[int, bytes]:
        units, found = self._units, (start + 1, data[start : start + 1])
        node = _children(units[0])
        for index in range(start, len(data)):
            node ^= data[index]
            unit = units[node]
            if not data[index] or unit & 0x800000FF != data[index]:
                break
            node ^= _children(unit)
            if unit & 0x100:
                at = units[node] & 0x7FFFFFFF
                found = index + 1, self._replacements[at : self._replacements.index(0, at)]
        return found


def _children(unit: int) -> int:
    return (unit >> 10) << (8 if unit & 0x200 else 0)


class _Unigram:
    """As T5 and XLM-RoBERTa use it."""

    def __init__(self, op: str, description: Json, start: list[str], end: list[str]) -> None:
        model, added = description["model"], description.get("added_tokens") or []
        special = {token["id"] for token in added if token.get("special")}
        vocab = [
            (piece, 0.0 if index in special else score)
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        unknown = model["unk_id"]
        ids = {piece: index for index, (piece, _) in enumerate(vocab)}
        self._op = op
        self._encode = Tokenizer(op, {"type": "Unigram", "vocab": vocab, "unk_id": unknown})
        self._start = np.array([ids.get(token, unknown) for token in start], np.int64)
        self._end = np.array([ids.get(token, unknown) for token in end], np.int64)
        self._added = any_of(token["content"] for token in added)
        normalizer = description.get("normalizer") or {}
        steps = normalizer.get("normalizers", [normalizer])
        blob = next(filter(None, (step.get("precompiled_charsmap") for step in steps)), None)
        self._map = _CharacterMap(base64.b64decode(blob, validate=True)) if blob else bytes

    def __call__(self, texts: Array) -> Outputs:
        words = self._normalised(single(texts, "The text of a Unigram tokenizer")).split(" ")
        marked = "".join(SPACE_MARK + word for word in words if word)
        if not marked:
            return (np.zeros(0, np.int64),)
        return (np.concatenate([self._start, self._encode(marked), self._end]),)

    def _normalised(self, text: str) -> str:
        parts = [utf8(self._op, part) for part in self._added.split(text)]
        try:
            parts[::2] = map(self._map, parts[::2])
            return b"".join(parts).decode()
        except (IndexError, ValueError) as error:
            raise OpError(f"The precompiled_charsmap of {self._op} is damaged.") from error
