"""Text, pictures and sound: which of them a job has, and the steps that they need."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import ortkit
from ortkit._base import checks
from ortkit._base.wording import listing, option, option_name, quoted
from ortkit.analysis.inputs import images, media
from ortkit.analysis.inputs.companions import address_of
from ortkit.analysis.inputs.images import ImageSpec, Pictures
from ortkit.analysis.inputs.media import NOUNS
from ortkit.analysis.inputs.sounds import Sounds, SoundSpec
from ortkit.analysis.inputs.texts import TOKENS, TextSpec, Tokenizer
from ortkit.analysis.model_spec import ModelSpec
from ortkit.analysis.sound_files import rate_of
from ortkit.errors import InputError, OptionError
from ortkit.scoring.decoders import Decoder, FileDecoder, TextDecoder
from ortkit.scoring.inputs import Matched, expected_names, naming_columns, whole_table
from ortkit.scoring.reading import arrays
from ortkit.scoring.reading.dataset import Dataset, find_files, listed, named_format, open_dataset
from ortkit.scoring.reading.lines import TEXT
from ortkit.scoring.reading.listing import PATH, visible_files
from ortkit.scoring.reading.request import ReadOptions
from ortkit.scoring.reading.stdin import File

_OF_LINES = ("", ".txt", ".text")


class Prepared(NamedTuple):
    """The data, and how its columns reach the model."""

    dataset: Dataset
    columns: Matched
    decoders: tuple[Decoder, ...]
    names_rows: tuple[str, ...] = ()
    """The column to keep, if the data has none of the user's own."""


@dataclass(frozen=True)
class Raw:
    text: TextSpec | None
    image: ImageSpec | None
    sound: SoundSpec | None
    neighbours: tuple[str | None, ...]
    """The files beside which others may lie: the model first."""

    @classmethod
    def of(
        cls, model: ModelSpec | ortkit.Session, text: Any, image: Any, sound: Any, labels: Any = ()
    ) -> Self:
        """From a caller's arguments, which are checked. A column's name stands for a spec."""
        if isinstance(text, str | list | tuple):
            text = TextSpec(columns=text)  # type: ignore[arg-type]
        image = ImageSpec(column=image) if isinstance(image, str) else image
        sound = SoundSpec(column=sound) if isinstance(sound, str) else sound
        file = os.fsdecode(labels) if isinstance(labels, str | os.PathLike) else None
        return cls(
            checks.optional(checks.instance_of(TextSpec))("text", text),
            checks.optional(checks.instance_of(ImageSpec))("image", image),
            checks.optional(checks.instance_of(SoundSpec))("sound", sound),
            (address_of(model), file),
        )

    def files(self) -> list[str]:
        """Those that the options name, which no result may overwrite."""
        configs = [each.preprocessor for each in (self.image, self.sound) if each]
        tokenizer = self.text.tokenizer if self.text else None
        return list(filter(None, [tokenizer, *configs, *self.neighbours]))

    def open(
        self,
        session: ortkit.Session,
        sources: Sequence[str],
        read: ReadOptions,
        given: Matched,
        keep: Sequence[str] = (),
    ) -> Prepared:
        """Files that are each a row, files of lines, or tables."""
        if found := self.listed(session, sources, read, given):
            return found
        return self.tables(session, sources, read, given, keep)

    def listed(
        self, session: ortkit.Session, sources: Sequence[str], read: ReadOptions, given: Matched
    ) -> Prepared | None:
        """None unless the sources are pictures or sound themselves."""
        specs = {"image": self.image, "sound": self.sound}
        if self.text or read.format or any(each and each.column for each in specs.values()):
            return None
        files = visible_files(sources)
        counts = Counter(filter(None, map(media.kind_of, files)))
        if not counts:
            return None
        kind = max(
            counts, key=lambda each: (bool(media.suited(each, session.inputs)), counts[each])
        )
        tables = sum(named_format(f) is not None or f.endswith(arrays.SUFFIXES) for f in files)
        # A folder of tables may hold a chart, and one of pictures a table about them.
        if tables and (tables >= counts[kind] or given or not media.suited(kind, session.inputs)):
            return None
        chosen = [file for file in files if media.kind_of(file) == kind]
        if others := [file for file in files if media.kind_of(file) != kind]:
            names = listing(others, most=3)
            warnings.warn(f"Passed over, as not named like {NOUNS[kind]}: {names}.", stacklevel=2)
        if kind == "image":
            raw = replace(self, image=replace(self.image or ImageSpec(), column=PATH), sound=None)
        else:
            raw = replace(self, sound=replace(self.sound or SoundSpec(), column=PATH), image=None)
        return Prepared(listed(chosen, read), *raw.steps(session, given, chosen), (PATH,))

    def tables(
        self,
        session: ortkit.Session,
        sources: Sequence[str | File],
        read: ReadOptions,
        given: Matched,
        keep: Sequence[str] = (),
    ) -> Prepared:
        """Texts with no column named are those of files of lines, or a table's column `text`."""
        if read.format == "lines" and not self.text and not given and TOKENS in session.inputs:
            return replace(self, text=TextSpec()).tables(session, sources, read, given, keep)
        unnamed = self.text is not None and not self.text.columns and not given
        if unnamed and not read.format and all(map(_has_lines, find_files(sources, read))):
            read = replace(read, format="lines")
        columns, decoders = self.steps(session, given)
        dataset = open_dataset(sources, read, [*expected_names(session, columns), *keep])
        if unnamed or (not self.text and not given and TOKENS in session.inputs):
            try:
                dataset.resolve(TEXT if unnamed else TOKENS)
            except InputError as error:
                error.add_note(f"Name the column of texts with {option('text')}.")
                if not read.format and all(map(_has_lines, find_files(sources, read))):
                    error.add_note(f"For one text to a line, add {option('format', 'lines')}.")
                if not unnamed:
                    error.add_note(f"If the data has tokens already: {naming_columns(TOKENS)}")
                raise
        if not (columns or keep) and dataset.has_ordered_columns:
            columns = whole_table(session, dataset.names)
        return Prepared(dataset, columns, decoders, (TEXT,) * (read.format == "lines"))

    def steps(
        self, session: ortkit.Session, given: Matched, files: Sequence[str] = ()
    ) -> tuple[Matched, tuple[Decoder, ...]]:
        """The decoders, and `given` with the columns of the inputs that they feed."""
        columns = dict(given)
        decoders: list[Decoder] = []
        if self.text:
            decoders.append(
                TextDecoder(Tokenizer.of(self.text, session.inputs, self.neighbours[0]))
            )
            inputs = decoders[0].inputs
            named = self.text.columns or next((given[n] for n in inputs if n in given), (TEXT,))
            columns |= dict.fromkeys(inputs, named)
        for kind, spec in (("image", self.image), ("sound", self.sound)):
            if spec is None:
                continue
            if spec.column is None:
                raise OptionError(
                    f"There are options for {NOUNS[kind]}, but no such files. "
                    f"For a table of their paths, name the column with {option(kind)}."
                )
            advice = f"Give each of the others its {option('columns')}."
            name, declared = media.input_for(kind, session.inputs, columns, advice)
            with _blaming(name):
                if isinstance(spec, ImageSpec):
                    step: Pictures | Sounds = self._pictures(spec, declared)
                else:
                    step = self._sounds(spec, session, declared, files)
                if "N" not in step.layout and not (
                    len(step.layout) == 3 and (declared.shape or ())[0] == 1
                ):
                    raise ValueError(f"{declared} is no batch of {NOUNS[kind]}")
            decoders.append(FileDecoder(step, (name,)))
            columns[name] = (spec.column,)
        return columns, tuple(decoders)

    def _pictures(self, spec: ImageSpec, declared: ortkit.TensorType) -> Pictures:
        spec = images.with_preprocessor(spec, self.neighbours)
        step = Pictures.of(spec, declared)
        if images.is_unset(spec) and step.real:
            flags = ", ".join(map(option_name, ("preprocessor", "resize", "mean")))
            warnings.warn(
                f"No preprocessor_config.json lies beside the model or its labels, so {step} go in "
                f"with values from 0 to 1. Most models want more: see {flags} and "
                f"{option_name('std')}.",
                stacklevel=2,
            )
        else:
            images.warn_of_unused_preprocessor(spec, self.neighbours)
        return step

    def _sounds(
        self,
        spec: SoundSpec,
        session: ortkit.Session,
        declared: ortkit.TensorType,
        files: Sequence[str],
    ) -> Sounds:
        step = Sounds.of(spec, declared, session.metadata.custom, self.neighbours)
        if step.rate:
            return step
        for file in filter(os.path.isfile, files):  # of two rates, one at least is wrong
            with suppress(ValueError, OSError):
                rate = rate_of(Path(file))
                step = replace(step, rate=rate, authority=f"{quoted(file)} has")
                break
        warnings.warn(
            f"Nothing says which rate the model takes, so it gets {step}. "
            f"State it with {option('rate')}.",
            stacklevel=2,
        )
        return step


def _has_lines(path: File) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in _OF_LINES


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ortkit.Error:
        raise
    except ValueError as error:
        raise OptionError(f"The input {name!r}: {error}.") from None


def warn_of_truncation(decoders: Sequence[Decoder], count: int) -> None:
    for decoder in decoders if count else ():
        if isinstance(decoder, TextDecoder):
            warnings.warn(decoder.step.truncation_notice(count), stacklevel=3)
