"""A file's bytes, unzipped and as UTF-8, a piece at a time."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from ortkit._base.text import START_BYTES, Decoder
from ortkit._base.wording import option
from ortkit.errors import InputError

PIECE_BYTES = 2 << 20


def _raw_pieces(path: Path, size: int) -> Iterator[tuple[bytes, int]]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while data := stream.read(size):
                yield data, file.tell()
            yield b"", file.tell()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip file is cut short or damaged ({error}).") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def utf8_pieces(path: Path, encoding: str | None, sample: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each piece comes with the position in the file on disk.

    `sample` is the size of the pieces for a look at the file's start, which warns of nothing.
    """
    decoder = Decoder(next(_raw_pieces(path, START_BYTES))[0], encoding)
    size, quiet, started = sample or PIECE_BYTES, bool(sample), False
    for index, (data, position) in enumerate(_raw_pieces(path, size)):
        try:
            piece = decoder.to_utf8(data, last=not data)
        except UnicodeError as error:
            line = _line_of(error, path, decoder.encoding, size, index)
            raise InputError(
                f"{path}, line {line}: the text is not all {decoder.encoding}. "
                f"Name the file's encoding with {option('encoding')}."
            ) from None
        if decoder.guessed and not quiet:
            decoder.warn(path, f"name the file's encoding with {option('encoding')}")
            quiet = True
        yield piece if started else piece.removeprefix(codecs.BOM_UTF8), position
        started = started or bool(piece)


def _line_of(error: UnicodeError, path: Path, encoding: str, size: int, piece: int) -> int:
    """Reads the file again, so that sound files do not pay for the counting."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if not isinstance(error, UnicodeDecodeError):
        return 1
    earlier = zip(range(piece), _raw_pieces(path, size), strict=False)
    lines = sum(decoder.decode(data).count("\n") for _, (data, _) in earlier)
    return 1 + lines + error.object[: error.start].decode(encoding, "replace").count("\n")
