"""``ortkit score``."""

import sys
from contextlib import redirect_stdout
from enum import StrEnum
from typing import Annotated, Any, cast

import typer

from ortkit.cli import options, raw
from ortkit.cli.options import Repeated, option
from ortkit.cli.terminal import print_result, progress_bar


class Engine(StrEnum):
    local = "local"
    ray = "ray"


def score(
    model: options.Model,
    read: options.Reading,
    decoding: raw.Decoding,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Tables, texts, pictures or sound: files, folders, globs or -."
        ),
    ],
    output: Annotated[
        str, option("FILE|FOLDER/", "A file, a folder of parts, or - for stdout.", "--output", "-o")
    ],
    columns: options.Columns = None,
    keep: Annotated[
        Repeated, option("A,B,C", "Columns to copy to the result as they are. Repeatable.")
    ] = None,
    select: Annotated[
        Repeated, option("A,B,C", "Write only these outputs of the model. Repeatable.")
    ] = None,
    prefix: Annotated[
        str, option("TEXT", "Put this before the name of each output's column.")
    ] = "",
    pool: Annotated[
        str | None,
        option(
            "mean|first|last",
            "Make one embedding from the vectors of a row's tokens: their mean, the first "
            "or the last.",
        ),
    ] = None,
    normalize: Annotated[
        bool | None, typer.Option(help="Scale each vector to length 1, as --pool does by default.")
    ] = None,
    labels: Annotated[
        str | None, option("FILE", "Names of classes: one to a line, JSON, or a config.json.")
    ] = None,
    top: Annotated[
        int | None, option("N", "Give the best classes, and their scores.", min=1)
    ] = None,
    scores: Annotated[
        str,
        option(
            "auto|softmax|sigmoid|raw",
            "What turns an output into the scores of --top. auto is a softmax unless a row "
            "already sums to 1, or a sigmoid for a single class. It follows the problem_type of a "
            "config.json given as --labels.",
        ),
    ] = "auto",
    batch_size: Annotated[
        int | None,
        option("N", "The most rows in one run. By default it depends on their size.", min=1),
    ] = None,
    bad_rows: Annotated[
        str | None, option("FILE", "Write the rows that cannot be scored to this file, and go on.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Unseen categories and NaN outputs make bad rows.")
    ] = False,
    output_format: Annotated[
        str | None,
        option("FORMAT", "What to write: csv, tsv or jsonl, each also with .gz, or parquet."),
    ] = None,
    part_rows: Annotated[
        int, option("N", "End a part once it has this many rows.", min=1)
    ] = 1_000_000,
    engine: Annotated[
        Engine, typer.Option(help="Run the model in this process, or on Ray.")
    ] = Engine.local,
    address: Annotated[
        str | None,
        option(
            "HOST:PORT",
            "The Ray cluster for --engine ray. By default a local one is started.",
            "--address",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Run a model on every row of some tables, or on every text, picture or sound."""
    from ortkit.scoring import score_files
    from ortkit.scoring.summary_table import sections
    from ortkit.scoring.writers import STDOUT_NAMES

    sources = options.columns_of(columns)
    piped = output in STDOUT_NAMES
    with progress_bar() as draw:
        draw = None if piped and sys.stdout.isatty() else draw  # it would overwrite the results
        summary = score_files(
            model,
            inputs,
            output,
            columns=sources,
            keep=options.names(keep),
            outputs=options.names(select),
            prefix=prefix,
            **decoding,
            pool=cast(Any, pool),
            normalize=normalize,
            labels=labels,
            top=top,
            scores=cast(Any, scores),
            batch_size=batch_size,
            bad_rows=bad_rows,
            strict=strict,
            read=read,
            output_format=output_format,
            part_rows=part_rows,
            engine=engine.value,
            address=address,
            progress=(lambda rows, done: draw(f"{rows:,} rows", done)) if draw else None,
        )
    with redirect_stdout(sys.stderr if piped else sys.stdout):
        print_result(summary, sections(summary, bad_rows), json)
