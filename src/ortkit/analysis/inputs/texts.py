"""Text as tokens."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

import ortkit
from ortkit._base import checks
from ortkit._base.text import read_text
from ortkit._base.wording import import_extra, listing, option, option_name
from ortkit.analysis.files import reading
from ortkit.analysis.inputs.companions import beside, local, settings
from ortkit.contrib._kernels import is_failure
from ortkit.types import Array

Text = str | tuple[str, str]

TOKENS = "input_ids"
"""The usual name of the input for tokens."""
_ROLES = {"mask": "mask", "type": "types", "segment": "types", "position": "positions"}
"""By a part of an input's name."""
_LIMITS = {
    "sentence_bert_config.json": "max_seq_length",
    "tokenizer_config.json": "model_max_length",
}
_NO_LIMIT = 2**31  # transformers writes 1e30 where it knows of none
_PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>")


@dataclass(frozen=True)
class TextSpec:
    """How text becomes a model's tokens. It needs the `tokenizers` extra.

    The tokens go to `input_ids`, and the mask, types and positions to the inputs named for them. An
    empty cell is the empty text. The default limit comes from `sentence_bert_config.json` or else
    `tokenizer_config.json` beside the tokenizer, or else from the tokenizer: for MiniLM they say
    256, 512 and 128. A file of lines has the columns `line` and `text`, without its blank lines.
    """

    tokenizer: str | None = None
    """A ``tokenizer.json``, by path or ``hf://`` address. None is the one beside the model."""
    columns: tuple[str, ...] = ()
    """The column of a table that holds the texts, or two columns that make pairs."""
    max_tokens: int | None = None
    """Longer texts are cut. None is the limit that the model or the tokenizer's files state."""
    prompt: str = ""
    """Goes before each text, as ``"query: "`` must for some models."""

    def __post_init__(self) -> None:
        checks.fields(
            self,
            tokenizer=checks.optional(checks.path_text),
            columns=checks.tuple_of(lambda _, name: str(name)),
            max_tokens=checks.optional(checks.integer(1, _NO_LIMIT)),
            prompt=checks.text,
        )
        if len(self.columns) > 2:
            checks.refuse("text", "one column, or a pair", self.columns)


class Tokens(NamedTuple):
    """One text."""

    arrays: dict[str, Array]
    """By input, without a batch axis."""
    truncated: bool


@dataclass(frozen=True)
class Tokenizer:
    """A `TextSpec` fitted to a model. It pickles, and needs no file where it is opened."""

    spec: TextSpec
    address: str
    definition: str = field(repr=False)
    inputs: Mapping[str, tuple[str, np.dtype[Any]]]
    """The role and the type of each input that it feeds."""
    limit: int | None
    length: int | None
    """To pad to, if the model takes no other."""
    side: str
    """The end of a text that is cut off."""

    @classmethod
    def of(cls, spec: TextSpec, inputs: Mapping[str, ortkit.ValueType], model: str | None) -> Self:
        """`model` is the address beside which to look for a tokenizer."""
        if not (address := _address(spec, model)):
            raise ortkit.OptionError(
                f"There is no tokenizer.json beside the model. Name one with {option('tokenizer')}."
            )
        with reading(local(address)) as file:
            definition = read_text(file)
        tensors = _token_inputs(inputs)
        sizes = [each.shape[-1] for _, each in tensors.values() if each.shape]
        length = next((size for size in sizes if isinstance(size, int)), None)
        if length and (spec.max_tokens or 0) > length:
            checks.refuse("max_tokens", f"at most the model's {length}", spec.max_tokens)
        roles = {name: (role, each.dtype) for name, (role, each) in tensors.items()}
        with reading(address):
            library = _Library(definition)
        limit = stated_limit(spec, model) or library.limit or length
        limit = limit and min(limit, length or limit)
        if limit and limit <= (own := library.own_tokens(pair=len(spec.columns) == 2)):
            checks.refuse("max_tokens", f"more than the {own} that the tokenizer adds", limit)
        fitted = cls(
            spec, address, definition, roles, limit, length, _stated_side(address) or library.side
        )
        vars(fitted)["_library"] = library
        return fitted

    def __str__(self) -> str:
        return f"text by {self.address}" + (f", cut to {self.limit:,} tokens" if self.limit else "")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_library"}

    def encode(self, texts: Sequence[Text]) -> list[Tokens]:
        """Raises ValueError if any text has no tokens, or the tokenizer fails on it."""
        if prompt := self.spec.prompt:
            texts = [prompt + t if isinstance(t, str) else (prompt + t[0], t[1]) for t in texts]
        encodings = self._library.encode(texts)
        long = [at for at, each in enumerate(encodings) if self.limit and len(each) > self.limit]
        shortened = self._library.encode([texts[at] for at in long], self.limit, self.side)
        cut = dict(zip(long, shortened, strict=True))
        return [
            Tokens(self._arrays(cut.get(at, whole)), at in cut)
            for at, whole in enumerate(encodings)
        ]

    @property
    def ids(self) -> str:
        """The name of the input that takes the tokens themselves."""
        return next(name for name, (role, _) in self.inputs.items() if role == "ids")

    def feed(self, texts: Sequence[Text]) -> dict[str, Array]:
        """One batch, padded to its longest row. It warns of texts that are cut."""
        rows = self.encode(texts)
        if count := sum(row.truncated for row in rows):
            warnings.warn(self.truncation_notice(count), stacklevel=2)
        length = max(len(row.arrays[self.ids]) for row in rows)
        padded = [self._padded(row.arrays, length) for row in rows]
        return {name: np.stack([row[name] for row in padded]) for name in self.inputs}

    def _padded(self, arrays: Mapping[str, Array], length: int) -> dict[str, Array]:
        """On the right, and masked."""
        return {
            name: np.pad(
                array,
                (0, length - len(array)),
                constant_values=self._library.pad_id if self.inputs[name][0] == "ids" else 0,
            )
            for name, array in arrays.items()
        }

    def truncation_notice(self, count: int) -> str:
        """For a warning."""
        texts = "1 text was" if count == 1 else f"{count:,} texts were"
        remedy = "" if self.limit == self.length else f" {option_name('max_tokens')} sets that."
        return f"{texts} cut to {self.limit:,} tokens.{remedy}"

    @cached_property
    def _library(self) -> "_Library":
        return _Library(self.definition)

    def _arrays(self, encoding: Any) -> dict[str, Array]:
        if not (count := len(encoding)):
            raise ValueError("the text has no tokens")
        values = {
            "ids": encoding.ids,
            "types": encoding.type_ids,
            "mask": [1] * count,
            "positions": range(count),
        }
        arrays = {
            name: np.array(values[role], type_) for name, (role, type_) in self.inputs.items()
        }
        return self._padded(arrays, self.length) if self.length else arrays


def _token_inputs(
    inputs: Mapping[str, ortkit.ValueType],
) -> dict[str, tuple[str, ortkit.TensorType]]:
    """The inputs that a tokenizer feeds, each with its role."""
    by_role: dict[str, dict[str, ortkit.TensorType]] = {}
    for name, declared in inputs.items():
        if not isinstance(declared, ortkit.TensorType):
            continue
        if declared.shape is None or (len(declared.shape) == 2 and declared.shape[1] != 1):
            role = next((role for part, role in _ROLES.items() if part in name.lower()), "ids")
            if declared.dtype.kind in ("iubf" if role == "mask" else "iu"):
                by_role.setdefault(role, {})[name] = declared
    if not by_role.get("ids"):
        raise ortkit.OptionError(
            "The model has no input for tokens, which is a batch of rows of integers. "
            f"Its inputs: {listing(f'{name}: {each}' for name, each in inputs.items())}."
        )
    chosen = {}
    for role, found in by_role.items():
        usual = [n for n in found if n in ("input_ids", "attention_mask", "token_type_ids")]
        if len(names := usual or list(found)) > 1:
            raise ortkit.OptionError(
                f"It is unclear which of the inputs {listing(names)} takes the tokens' {role}."
            )
        chosen[names[0]] = role, found[names[0]]
    return chosen


def _address(spec: TextSpec, model: str | None) -> str | None:
    address = spec.tokenizer or beside("tokenizer.json", [model])
    return f"{address}/tokenizer.json" if address and local(address).is_dir() else address


def stated_limit(spec: TextSpec, model: str | None) -> int | None:
    """As sentence-transformers and transformers find it: both pass over the tokenizer's own."""
    if spec.max_tokens:
        return spec.max_tokens
    tokenizer = _address(spec, model)
    for name, key in _LIMITS.items():
        if address := beside(name, [tokenizer]):
            with settings(address) as found:
                if 0 < (limit := int(found.get(key, 0))) < _NO_LIMIT:
                    return limit
    return None


def _stated_side(tokenizer: str) -> str | None:
    """For transformers, this too wins over the tokenizer's own."""
    if not (address := beside("tokenizer_config.json", [tokenizer])):
        return None
    with settings(address) as found:
        if (side := found.get("truncation_side")) not in (None, "left", "right"):
            raise ValueError("its truncation_side is neither left nor right")
        return side


class _Library:
    """Hugging Face's `tokenizers`, 0.2x or 1.x. It never pads, whatever the file says."""

    def __init__(self, definition: str) -> None:
        self._module = import_extra("tokenizers", extra="tokenizers", purpose="Text")
        try:
            loaded = _guarded(self._module.Tokenizer.from_str, definition)
            self._compiled = hasattr(loaded, "compile")
            self._tokenizer = _guarded(loaded.compile) if self._compiled else loaded
        except ValueError as error:
            raise ValueError(f"it is not a tokenizer.json ({error})") from None
        self.limit: int | None = _setting(loaded.truncation, "max_length")
        self.side: str = _setting(loaded.truncation, "direction") or "right"
        pads = [_setting(loaded.padding, "pad_id"), *map(self._tokenizer.token_to_id, _PAD_TOKENS)]
        self.pad_id = next((each for each in pads if each is not None), 0)

    def own_tokens(self, *, pair: bool) -> int:
        return len(self.encode([("", "") if pair else ""])[0])

    def encode(self, texts: Sequence[Text], limit: int | None = None, side: str = "") -> list[Any]:
        tokenizer = self._tokenizer
        if self._compiled:
            cut = limit and self._module.Truncation(limit, direction=side)
            return list(_guarded(tokenizer.encode_batch, texts, padding=None, truncation=cut))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if limit:
            tokenizer.enable_truncation(limit, direction=side)
        return list(_guarded(tokenizer.encode_batch_fast, texts))


def _setting(group: Any, name: str) -> Any:
    return group.get(name) if isinstance(group, dict) else getattr(group, name, None)


def _guarded(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        if not is_failure(error):
            raise
        raise ValueError(str(error).rstrip(".")) from None
