"""The inputs that someone gives: arrays, the names of files, or literals."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

import ortkit
from ortkit._base import checks
from ortkit._base.files import PathLike
from ortkit._base.text import parse_json, read_text
from ortkit._base.wording import no_such, option, quoted
from ortkit.analysis import files
from ortkit.analysis.inputs import images, media, sounds
from ortkit.analysis.inputs.companions import address_of
from ortkit.analysis.inputs.generated import Attempt, Feed, Shapes, complete_inputs, making_options
from ortkit.analysis.inputs.images import SUFFIXES, ImageSpec, read_image
from ortkit.analysis.inputs.sounds import SoundSpec
from ortkit.analysis.inputs.texts import TOKENS, TextSpec, Tokenizer
from ortkit.analysis.model_spec import Model, ModelSpec, model_files, opened
from ortkit.analysis.sound_files import rate_of

_TEXT = (".txt", ".csv", ".tsv")
_FILE_SUFFIXES = (".npy", ".pb", *_TEXT, *files.ARCHIVES, *SUFFIXES)
_GROUPED_DIGITS = re.compile(r"[+-]?0\d+(\.\d*)?")


@dataclass(frozen=True)
class FeedSpec:
    """Where a model's inputs come from: the command's input options, for the functions here.

    What it does not give is made up. It can be pickled, and `dataclasses.replace` makes a variant.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    """For each name: a file, a literal as text, or the value itself.

    A text file has a string, or a row of numbers, to a line, with no header. Numbers have a decimal
    point and no digit groups, and commas, semicolons, tabs or spaces between them. Text is UTF-8,
    UTF-16 or UTF-32, or else read as Windows-1252 with a warning. Literals and text gain dimensions
    of 1 to reach the input's rank. Nothing is ever unpickled.
    """
    archives: tuple[str, ...] = ()
    """Files or ONNX test-data folders that hold values by name. `values` wins over them.
    A picture or a sound goes to the input that suits it."""
    shapes: Shapes = field(default_factory=dict)
    """The shapes of inputs, by name: for made-up ones, and to fold a flat list."""
    fill: str = "auto"
    """The values of made-up inputs.

    - "auto": random floats; integers and bools are 1, and strings are "text".
    - "zeros" or "ones".
    - "sequence": 0, 1, 2 and so on, starting again past the type's largest value.
    - "ramp": i / (n + 1) for n elements, which is 0 in an integer type.
    - "random": floats between 0 and 1, and integers from 0 to 99.
    """
    seed: int = 0
    """The seed of random values."""
    image: ImageSpec = field(default_factory=ImageSpec)
    """How a picture's file becomes an input."""
    text: TextSpec | None = None
    """How text becomes tokens. With one, the input for tokens takes text, from which the mask and
    the token types are made too."""
    sound: SoundSpec | None = None
    """How a sound's file becomes an input."""

    def __post_init__(self) -> None:
        vars(self).update(
            making_options(self.shapes, self.fill, self.seed),
            values=dict(checks.mapping_of(_plain_value)("values", self.values)),
            archives=checks.tuple_of(checks.path_text)("archives", self.archives),
            image=checks.instance_of(ImageSpec)("image", self.image or ImageSpec()),
            text=checks.optional(checks.instance_of(TextSpec))("text", self.text),
            sound=checks.optional(checks.instance_of(SoundSpec))("sound", self.sound),
        )

    def make(self, session: Model, attempt: Attempt | None = None) -> Feed:
        """Read what is given and make up the rest, as `complete_inputs` does.

        This may run the session, so time a first run on another one.
        """
        with opened(session) as live:
            given = _read_given(live, self)
            return complete_inputs(
                live, given, shapes=self.shapes, fill=self.fill, seed=self.seed, attempt=attempt
            )


Inputs = FeedSpec | Feed | Mapping[str, Any] | PathLike | None
"""Where the inputs come from, a file of them, or a whole feed. With none, all are made up."""


def feed_for(session: ortkit.Session, inputs: Inputs, attempt: Attempt | None = None) -> Feed:
    """`attempt` is as for `complete_inputs`."""
    feed = _plain(inputs)
    if isinstance(feed, FeedSpec):
        return feed.make(session, attempt)
    if attempt:
        attempt(feed.values)
    return feed


def _plain(inputs: Inputs) -> FeedSpec | Feed:
    if isinstance(inputs, FeedSpec | Feed):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return FeedSpec(archives=(os.fsdecode(inputs),) if inputs else ())
    if not isinstance(inputs, Mapping | None):
        checks.refuse("inputs", "a dictionary of values by name, a file or a FeedSpec", inputs)
    return Feed(dict(inputs), generated=()) if inputs else FeedSpec()


def shapes_of(feed: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in feed.items() if hasattr(value, "shape")}


def files_read(model: ModelSpec, inputs: Inputs) -> list[PathLike]:
    """The files that a job may read."""
    named: list[PathLike] = []
    if isinstance(inputs := _plain(inputs), FeedSpec):
        texts = [each for each in inputs.values.values() if isinstance(each, str)]
        texts += filter(None, [inputs.image.preprocessor, getattr(inputs.text, "tokenizer", None)])
        named += map(os.path.expanduser, [*texts, *inputs.archives])
        for archive in inputs.archives:
            named += Path(os.path.expanduser(archive)).glob("**/*put_*.pb")
    return [*model_files(model), *filter(os.path.isfile, named)]


def rate_for_saving(model: ModelSpec, inputs: FeedSpec) -> int:
    """Of a sound that the model makes: the one that is stated, or that of the sound it is given."""
    with model.open(optimize="none") as session:
        metadata = session.metadata.custom
    if rate := sounds.stated(inputs.sound or SoundSpec(), metadata, [model.model])[0]:
        return rate
    for given in (*inputs.values.values(), *inputs.archives):
        if isinstance(given, str) and media.kind_of(given) == "sound":
            with files.reading(os.path.expanduser(given)) as file:
                return rate_of(file)
    raise ortkit.OptionError(
        f"Nothing says at which rate the model makes sound. State it with {option('output_rate')}."
    )


def _plain_value(_: str, value: Any) -> Any:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else value


def _read_given(session: ortkit.Session, spec: FeedSpec) -> dict[str, Any]:
    types, shapes = {**session.inputs, **session.initializers}, spec.shapes
    given: dict[str, Any] = {}
    values = dict(spec.values)
    for archive in spec.archives:
        if kind := media.kind_of(archive):
            advice = f"Name it, as in {option('values', {'NAME': archive})}."
            values[media.input_for(kind, session.inputs, values, advice)[0]] = archive
        else:
            given |= files.load_values(os.path.expanduser(archive), types)
    for name in [*given, *values]:
        if name not in types:
            raise ortkit.InputError(no_such("input", name, types))
    if spec.text:
        tokenizer = Tokenizer.of(spec.text, session.inputs, address_of(session))
        given |= _tokens(tokenizer, values.pop(tokenizer.ids, None), spec.image)
    if any(isinstance(each, str) and media.kind_of(each) == "image" for each in values.values()):
        images.warn_of_unused_preprocessor(spec.image, [address_of(session)])
    waveforms = {}
    for name, value in values.items():
        declared = types[name]
        if name in shapes and isinstance(declared, ortkit.TensorType):
            declared = ortkit.TensorType(declared.dtype, shapes[name])
        if not isinstance(value, str):
            given[name] = value
        elif media.kind_of(value) == "sound" and _holds_numbers(declared):
            waveforms[name] = os.path.expanduser(value), declared
        else:
            given[name] = _read(name, value, declared, spec.image)
    for name, (path, tensor) in waveforms.items():  # last, as another input may state the rate
        with files.reading(path) as file:
            given |= sounds.feed(session, name, tensor, file, spec.sound or SoundSpec(), given)
    for name in shapes.keys() & given.keys():
        given[name] = _reshaped(name, np.asarray(given[name]), shapes[name])
    return given


def _tokens(tokenizer: Tokenizer, value: Any, image: ImageSpec) -> dict[str, Any]:
    """Of a text, a list of them, or a file of lines."""
    if isinstance(value, str):
        value = _read(tokenizer.ids, value, ortkit.TensorType(object, [None]), image)
    texts = np.ravel(np.array(value, object)).tolist()
    if not texts or not all(isinstance(each, str) for each in texts):
        example = option("values", {tokenizer.ids: "TEXT"})
        raise ortkit.InputError(f"There is a tokenizer, but no text. Give one with {example}.")
    try:
        return tokenizer.feed(texts)
    except ValueError as error:
        raise ortkit.InputError(f"Input {tokenizer.ids!r}: {error}.") from None


def _read(name: str, text: str, declared: ortkit.ValueType, image: ImageSpec) -> Any:
    path = os.path.expanduser(text)  # not every shell expands a tilde that follows "NAME="
    literal, is_number = None, False
    try:
        literal = _literal(text, declared)
        is_number = not _holds_strings(declared)
    except (ValueError, OverflowError, RecursionError) as error:
        if not _names_a_file(path):
            message = (
                f"Input {name!r}: {quoted(text[:60])} is neither a file nor a {declared}: {error}."
            )
            if name == TOKENS:
                message += f" For a text, name its tokenizer with {option('tokenizer')}."
            raise ortkit.InputError(message) from None
    if is_number or not _names_a_file(path):
        return literal
    with files.reading(path) as file:
        return _from_file(name, file, declared, image)


def _names_a_file(path: str) -> bool:
    """A misspelt file must not become a model's input text."""
    return path.lower().endswith(_FILE_SUFFIXES) or (
        os.path.exists(path) and not os.path.isdir(path)
    )


def _holds_strings(declared: ortkit.ValueType) -> bool:
    return isinstance(declared, ortkit.TensorType) and declared.dtype.kind == "O"


def _holds_numbers(declared: ortkit.ValueType) -> TypeGuard[ortkit.TensorType]:
    return isinstance(declared, ortkit.TensorType) and declared.dtype.kind != "O"


def _literal(text: str, declared: ortkit.ValueType) -> Any:
    if isinstance(declared, ortkit.OptionalType) and text != "null":
        return _literal(text, declared.element)
    if not isinstance(declared, ortkit.TensorType):
        return files.from_json(parse_json(text), declared)
    if _holds_strings(declared):
        quoted = re.match(r'[\[\s]*"', text)
        value = parse_json(text) if quoted else text
    else:
        value = parse_json(text) if text.lstrip().startswith("[") else _row(text)
    return _ranked(files.from_json(value, declared), declared)


def _from_file(name: str, path: Path, declared: ortkit.ValueType, image: ImageSpec) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return files.load_array(path)
    if suffix == ".pb":
        return files.read_proto_value(path, declared)
    if suffix in (".npz", ".safetensors"):
        return _member(name, files.load_values(path))
    if isinstance(declared, ortkit.OptionalType):
        declared = declared.element
    if suffix == ".json":
        value = parse_json(read_text(path))
        if isinstance(value, dict) and not isinstance(declared, ortkit.MapType):
            value = _member(name, value)
        return _ranked(files.from_json(value, declared), declared)
    if not isinstance(declared, ortkit.TensorType):
        raise ValueError(f"a {declared} needs a .json or .pb file")
    if suffix in SUFFIXES:
        return read_image(path, declared, image)
    return _from_lines(files.read_lines(path), declared)


def _member(name: str, values: dict[str, Any]) -> Any:
    if name not in values and len(values) != 1:
        raise ValueError(no_such("value", name, values, "it"))
    return values[name] if name in values else next(iter(values.values()))


def _from_lines(lines: list[str], declared: ortkit.TensorType) -> Any:
    """A line is one string, or one row of numbers."""
    if not lines:
        raise ValueError("it is empty")
    if _holds_strings(declared):
        return _ranked(np.array(lines, object), declared)
    rows: list[list[Any]] = []
    for number, line in enumerate(lines, 1):
        try:
            rows += [_row(line, padded=True)] if line.strip(",; \t") else []
            if rows and len(rows[-1]) != len(rows[0]):
                raise ValueError(f"it has {len(rows[-1])} values, and the first has {len(rows[0])}")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    table = files.from_json(rows, declared)
    is_list = 1 in table.shape and not (declared.shape and declared.accepts_shape(table.shape))
    return _ranked(table.reshape(-1) if is_list else table, declared)


def _row(line: str, padded: bool = False) -> list[Any]:
    """One kind of separator to a line, so that a decimal comma is refused and not split at."""
    separator = next((each for each in ";\t," if each in line.strip()), None)
    if padded:  # by a spreadsheet, to the sheet's width
        line = line.rstrip().rstrip(separator)
    return [_number(cell.strip().strip('"')) for cell in line.strip().split(separator)]


def _number(cell: str) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if not _GROUPED_DIGITS.fullmatch(cell):  # as the end of "1,000"
        for kind in (int, float):
            try:
                return kind(cell)
            except ValueError:
                continue
    raise ValueError(f"{cell[:40]!r} is not a plain number, such as 1234.5")


def _ranked(value: Any, declared: ortkit.ValueType) -> Any:
    """Text has no shape of its own: add or drop dimensions of 1 to fit the declared one."""
    if not isinstance(declared, ortkit.TensorType):
        return value
    if declared.shape is None:
        return value.reshape(()) if value.shape == (1,) else value
    ones = (1,) * (len(declared.shape) - value.ndim)
    options = [ones + value.shape, value.shape + ones, *([()] if value.size == 1 else [])]
    return next((value.reshape(each) for each in options if declared.accepts_shape(each)), value)


def _reshaped(name: str, value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Only a flat list is folded: reshaping anything else would pass for a transposition."""
    sizes, wanted = ([size for size in each if size != 1] for each in (value.shape, shape))
    if value.size != math.prod(shape) or (len(sizes) > 1 and sizes != wanted):
        raise ortkit.InputError(f"Input {name!r} has shape {list(value.shape)}, not {list(shape)}.")
    return value.reshape(shape)
