"""HfJsonTokenizer. Like upstream it reads only parts of `tokenizer.json`, so that handing the whole
file to `tokenizers` would give other ids."""

import json
from typing import NamedTuple

import ortkit
from ortkit.contrib._declare import contrib_op
from ortkit.contrib._values import Array
from ortkit.contrib.tokenizers._encoder import Encoder, Markers, Outputs, output_count
from ortkit.contrib.tokenizers._library import Json, json_object, parsing
from ortkit.contrib.tokenizers._merging import (
    GPT2_PATTERN,
    LLAMA_PATTERN,
    SPACE_MARK,
    ByteLevel,
    CharacterLevel,
    checked_id,
    merge_pairs,
)
from ortkit.contrib.tokenizers._unigram import Unigram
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
        self._encode: Encoder | Unigram
        with parsing(_OP, "tokenizer_vocab"):
            description = json_object(tokenizer_vocab)
            if config.family in _BYTE_PAIR:
                self._encode = _byte_pair(config, description, output_count(context, 3))
                return
            if output_count(context, 1) > 1:
                raise OpError(f"{_OP} gives no mask or offsets with a Unigram tokenizer.")
            start = [config.start] if config.add_start else []
            self._encode = Unigram(_OP, description, start, [config.end] if config.add_end else [])

    def __call__(self, texts: Array) -> Outputs:
        return self._encode(texts)


OPS = (HfJsonTokenizer,)
