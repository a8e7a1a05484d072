"""The arguments that commands share.

A command takes all the model options, or all the input options, as one parameter::

    def count(model: options.Model, inputs: options.Inputs, json: options.Json = False) -> None:
        with model.open(optimize="none") as session:  # an analysis.ModelSpec; keywords override
            feed = inputs.make(session)  # an analysis.FeedSpec
            print(len(session.run(feed.values)))

A parameter of the command's own, such as a `threads` that takes a list, replaces the shared option
of that name. Do not use ``from __future__ import annotations`` in a command's module.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ortkit

if TYPE_CHECKING:
    from ortkit.analysis import FeedSpec, ImageSpec, ModelSpec
    from ortkit.scoring import ReadOptions


_LARGEST_DIMENSION = 2**63 - 1
_MOST_DIMENSIONS = 64


@dataclass(frozen=True)
class Group:
    """In `Annotated`: the parameters of `build` are options, and its result is the argument."""

    build: Callable[..., object]


class Level(StrEnum):
    none = "none"
    basic = "basic"
    extended = "extended"
    layout = "layout"
    all = "all"


class Fill(StrEnum):
    auto = "auto"
    zeros = "zeros"
    ones = "ones"
    sequence = "sequence"
    ramp = "ramp"
    random = "random"


def option(metavar: str, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, **settings)


def _complete_provider(incomplete: str) -> list[str]:
    usual = ("auto", "cpu", "cuda", "tensorrt", "webgpu", "coreml", "directml", "openvino", "qnn")
    return [name for name in (*usual, "reference") if name.startswith(incomplete)]


Repeated = list[str] | None
Runtime = Annotated[str | None, option("PATH|VERSION", "The ONNX Runtime library to use.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Tokenizer = Annotated[str | None, option("FILE", "A tokenizer.json, by path or hf:// address.")]
MaxTokens = Annotated[int | None, option("N", "Cut longer texts to this many tokens.", min=1)]
Prompt = Annotated[str, option("TEXT", "Put this before each text, such as 'query: ' for E5.")]
Preprocessor = Annotated[
    str | None, option("FILE", "A preprocessor_config.json, by path or hf:// address.")
]
Resize = Annotated[str | None, option("N|HxW", "Resize an image: its shorter side, or both.")]
Crop = Annotated[
    str | None, option("N|HxW", "After resizing, keep this much of an image's middle.")
]
Resample = Annotated[
    str | None,
    option(
        "FILTER",
        "The filter that resizes an image: bilinear by default, or another such as bicubic.",
    ),
]
Scale = Annotated[
    str | None,
    option(
        "X",
        "An image's pixel becomes (pixel * scale - mean) / std. By default the scale is"
        " 1/255 for floats, and 1 for integers.",
    ),
]
Mean = Annotated[str, option("X[,X,X]", "Subtracted from each channel of an image, after --scale.")]
Std = Annotated[str, option("X[,X,X]", "Divides each channel of an image, after --mean.")]
Bgr = Annotated[bool, typer.Option("--bgr", help="Put an image's blue channel first.")]
Rate = Annotated[
    int | None,
    option(
        "HZ", "The sample rate that the model takes. A sound of another rate is refused.", min=1
    ),
]


def _model_spec(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An .onnx or .ort file, or hf://owner/repo/file.")
    ],
    providers: Annotated[
        Repeated,
        option(
            "NAME[:KEY=VALUE,...]",
            "An execution provider, with its options. Repeatable, best first.",
            "--provider",
            autocompletion=_complete_provider,
        ),
    ] = None,
    runtime: Runtime = None,
    threads: Annotated[
        int | None, option("N", "Threads that share each operator's work.", min=1)
    ] = None,
    optimize: Annotated[Level | None, typer.Option(help="How far to optimise the graph.")] = None,
    dims: Annotated[
        Repeated, option("NAME=N", "Fix a named dimension. Repeatable.", "--dim")
    ] = None,
    ops: Annotated[
        Repeated, option("MODULE[:NAME]", "A module or .py file of custom operators. Repeatable.")
    ] = None,
    op_libraries: Annotated[
        Repeated, option("PATH", "A library of custom operators. Repeatable.", "--op-library")
    ] = None,
    tuning: Annotated[
        str | None,
        option("FILE", "A file of options that `ortkit tune` wrote. Those given here win."),
    ] = None,
    cache: Annotated[
        bool, typer.Option("--cache", help="Keep the optimised graph for the next load.")
    ] = False,
    cache_dir: Annotated[
        str | None, option("FOLDER", "Keep the optimised graph in this folder for the next load.")
    ] = None,
    fast_trees: Annotated[
        bool | None, typer.Option(help="Run tree ensembles on ortkit's kernel, as is the default.")
    ] = None,
) -> "ModelSpec":
    from ortkit.analysis import ModelSpec

    sizes = assignments(dims, "--dim", "NAME=N")
    return ModelSpec(
        model=model,
        runtime=runtime,
        providers=tuple(map(provider, providers or ())),
        threads=threads,
        optimize=optimize.value if optimize else None,
        dims={name: _size(name, text, "--dim", least=1) for name, text in sizes.items()},
        ops=tuple(ops or ()),
        op_libraries=tuple(op_libraries or ()),
        tuning=tuning,
        cache=cache_dir or cache or None,
        fast_trees=fast_trees,
    )


def _feed_spec(
    values: Annotated[
        Repeated,
        option(
            "NAME=FILE_OR_LITERAL",
            "An input's value: numbers, text, JSON, or a file such as npy. Without NAME=, a"
            " picture, a sound, or a file of values by name. Repeatable.",
            "--input",
            "-i",
        ),
    ] = None,
    test_data: Annotated[
        str | None, option("FOLDER", "An ONNX test-data folder, with input_0.pb and so on.")
    ] = None,
    shapes: Annotated[
        Repeated, option("NAME=N,N,...", "An input's shape. Repeatable.", "--shape")
    ] = None,
    fill: Annotated[
        Fill,
        typer.Option(
            help="The values of made-up inputs. auto is random floats, and 1 for integers; "
            "sequence is 0, 1, 2 and so on; ramp rises from 0 towards 1."
        ),
    ] = Fill.auto,
    seed: Annotated[int, option("N", "The seed of random values.", min=0)] = 0,
    tokenizer: Tokenizer = None,
    max_tokens: MaxTokens = None,
    prompt: Prompt = "",
    preprocessor: Preprocessor = None,
    resize: Resize = None,
    crop: Crop = None,
    resample: Resample = None,
    scale: Scale = None,
    mean: Mean = "0",
    std: Std = "1",
    bgr: Bgr = False,
    rate: Rate = None,
) -> "FeedSpec":
    from ortkit.analysis import FeedSpec, SoundSpec, TextSpec
    from ortkit.analysis.files import ARCHIVES
    from ortkit.analysis.inputs.media import kind_of

    items = values or []
    archives = [
        item
        for item in items
        if item.lower().endswith((*ARCHIVES, ".npy")) or kind_of(item)
        if ("=" not in item or os.path.isfile(item))
    ]
    named = [item for item in items if item not in archives]
    sizes = assignments(shapes, "--shape", "NAME=N,N,...")
    return FeedSpec(
        values=assignments(named, "--input", "NAME=FILE_OR_LITERAL"),
        archives=(*([test_data] if test_data else []), *archives),
        shapes={name: _shape(name, text) for name, text in sizes.items()},
        fill=fill.value,
        seed=seed,
        image=image_spec(scale, mean, std, bgr, resize, crop, resample, preprocessor),
        text=TextSpec(tokenizer, (), max_tokens, prompt)
        if tokenizer or max_tokens or prompt
        else None,
        sound=SoundSpec(rate, preprocessor) if rate or preprocessor else None,
    )


def image_spec(
    scale: str | None,
    mean: str,
    std: str,
    bgr: bool,
    resize: str | None,
    crop: str | None,
    resample: str | None,
    preprocessor: str | None = None,
) -> "ImageSpec":
    from ortkit.analysis import ImageSpec

    def sides(text: str | None, flag: str) -> Any:
        return text and [_size("a side", each, flag, least=1) for each in re.split("[,x]", text)]

    divisors = tuple(_real(each, "--std") for each in std.split(","))
    if 0 in divisors:
        raise typer.BadParameter("It cannot be 0.", param_hint="--std")
    return ImageSpec(
        scale=None if scale is None else _real(scale, "--scale"),
        mean=tuple(_real(each, "--mean") for each in mean.split(",")),
        std=divisors,
        bgr=bgr,
        resize=sides(resize, "--resize"),
        crop=sides(crop, "--crop"),
        resample=resample,
        preprocessor=preprocessor,
    )


def _read_options(
    format: Annotated[
        str | None,
        option("FORMAT", "csv, tsv, json, jsonl, parquet, arrow, xlsx or lines.", "--format"),
    ] = None,
    encoding: Annotated[str | None, option("NAME", "The input's text encoding.")] = None,
    delimiter: Annotated[str | None, option("CHAR", "What separates the input's cells.")] = None,
    decimal: Annotated[str | None, option(".|,", "The input's decimal mark.")] = None,
    header_row: Annotated[
        int | None, option("N", "The line of the input's header, or 0 for none.")
    ] = None,
    blank_rows: Annotated[
        str | None, option("skip|keep", "Skip blank rows, or score them.")
    ] = None,
    missing: Annotated[
        Repeated,
        option("WORD", "A word that stands for an empty numeric cell, such as NA. Repeatable."),
    ] = None,
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook.")] = None,
) -> "ReadOptions | None":
    given = {name: value for name, value in locals().items() if value is not None}
    if not given:  # a command that may read no table must not need pyarrow
        return None
    from ortkit.scoring import ReadOptions

    return ReadOptions(**given)


Model = Annotated["ModelSpec", Group(_model_spec)]
Inputs = Annotated["FeedSpec", Group(_feed_spec)]
Reading = Annotated[Any, Group(_read_options)]
"""A `scoring.ReadOptions`, or None if no flag was given."""
Columns = Annotated[
    Repeated,
    option("INPUT=A,B,C", "The columns that make up an input, in order. Repeatable.", "--column"),
]


def samples(
    model: "ModelSpec | ortkit.Session",
    sources: list[str],
    columns: Repeated,
    read: Any,
    decoding: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """The feeds in these files, folders or globs. Call it again for another pass.

    The command takes ``columns: options.Columns``, ``read: options.Reading`` and
    ``decoding: raw.Decoding``.
    """
    from ortkit.scoring import read_samples

    return read_samples(model, sources, columns=columns_of(columns), read=read, **decoding)


def columns_of(items: Repeated) -> dict[str, list[str]]:
    sources = assignments(items, "--column", "INPUT=A,B,C")
    return {name: names([text]) for name, text in sources.items()}


def names(items: Repeated) -> list[str]:
    """A name that holds a comma goes in double quotes."""
    import csv

    return [name for item in items or () for name in next(csv.reader([item]), [])]


def provider(text: str) -> "ortkit.Provider | str":
    """Parse ``NAME`` or ``NAME:key=value,key=value``. A value may hold commas."""
    name, _, rest = text.partition(":")
    if not rest:
        return name
    items = re.split(r",(?=[\w.]+=)", rest)
    settings: dict[str, Any] = assignments(items, "--provider", "NAME:KEY=VALUE")
    optional = settings.pop("optional", "0").lower() not in ("0", "false")
    return ortkit.Provider(name, optional=optional, **settings)


def assignments(items: list[str] | None, flag: str, form: str) -> dict[str, str]:
    """Split the ``NAME=VALUE`` items of a repeatable option."""
    values: dict[str, str] = {}
    for item in items or ():
        rest, _, value = item[1:].partition("=")  # a name may itself start with "="
        name = item[:1] + rest
        if not name or not value:
            raise typer.BadParameter(f"Expected {form}; got {item!r}.", param_hint=flag)
        if name in values:
            raise typer.BadParameter(f"The name {name!r} is given twice.", param_hint=flag)
        values[name] = value
    return values


def _shape(name: str, text: str) -> tuple[int, ...]:
    inner = text.strip("[]() ").removesuffix(",")
    sizes = re.split("[,x]", inner) if inner else []
    if len(sizes) > _MOST_DIMENSIONS:
        message = f"A shape has at most {_MOST_DIMENSIONS} dimensions."
        raise typer.BadParameter(message, param_hint="--shape")
    return tuple(_size(name, size, "--shape", least=0) for size in sizes)


def _size(name: str, text: str, flag: str, least: int) -> int:
    try:
        if least <= int(text) <= _LARGEST_DIMENSION:
            return int(text)
    except ValueError:
        pass
    message = f"A size of {name!r} must be a 64-bit integer of {least} or more; got {text!r}."
    raise typer.BadParameter(message, param_hint=flag)


def _real(text: str, flag: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        if math.isfinite(number := float(top) / float(bottom if slash else 1)):
            return number
    except (ValueError, ZeroDivisionError):
        pass
    raise typer.BadParameter(f"Expected a number or a fraction; got {text!r}.", param_hint=flag)
