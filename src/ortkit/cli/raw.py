"""The options that say how text, pictures and sound become a model's inputs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ortkit.cli import options
from ortkit.cli.options import Group, option

if TYPE_CHECKING:
    from ortkit.analysis import FeedSpec

_COLUMN_FIELDS = ("column", "columns")


def _decoding(
    text: Annotated[
        str | None,
        option(
            "COLUMN[,COLUMN]", "The column that holds the texts, or two columns that make pairs."
        ),
    ] = None,
    image: Annotated[str | None, option("COLUMN", "The column of pictures' paths.")] = None,
    sound: Annotated[str | None, option("COLUMN", "The column of sound files' paths.")] = None,
    tokenizer: options.Tokenizer = None,
    max_tokens: options.MaxTokens = None,
    prompt: options.Prompt = "",
    preprocessor: options.Preprocessor = None,
    resize: options.Resize = None,
    crop: options.Crop = None,
    resample: options.Resample = None,
    scale: options.Scale = None,
    mean: options.Mean = "0",
    std: options.Std = "1",
    bgr: options.Bgr = False,
    rate: options.Rate = None,
) -> dict[str, Any]:
    from ortkit.analysis import SoundSpec, TextSpec

    pictures = options.image_spec(scale, mean, std, bgr, resize, crop, resample)
    columns = options.names([text] if text else [])
    specs: dict[str, Any] = {
        "text": TextSpec(tokenizer, tuple(columns), max_tokens, prompt),
        "image": replace(pictures, column=image),
        "sound": SoundSpec(rate, column=sound),
    }
    given = {kind: spec for kind, spec in specs.items() if spec != type(spec)()}
    if preprocessor:  # the files will show which of the two it is for
        kinds = given.keys() - {"text"} or {"image", "sound"}
        given |= {kind: replace(specs[kind], preprocessor=preprocessor) for kind in kinds}
    return given


Decoding = Annotated[dict[str, Any], Group(_decoding)]
"""The keywords `text`, `image` and `sound` of `ortkit.scoring`, as far as flags were given."""


def refuse_other_inputs(inputs: "FeedSpec") -> None:
    """For a command that was given ``--samples``."""
    if inputs.values or inputs.archives or inputs.shapes or inputs.fill != "auto" or inputs.seed:
        raise typer.BadParameter("The samples are the only inputs.", param_hint="--samples")


def refuse_without_samples(read: Any, decoding: dict[str, Any]) -> None:
    """For a command that was not."""
    named = (getattr(spec, field, None) for spec in decoding.values() for field in _COLUMN_FIELDS)
    if read or any(named):
        raise typer.BadParameter("The flags for reading tables need --samples.")
