"""A file's bytes, unzipped and as UTF-8, a piece at a time."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from ortkit.errors import InputError

PIECE_BYTES = 2 << 20

# UTF-32's mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Accented letters and punctuation in UTF-8, which make no sense as Windows-1252.
_SURELY_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2].count(0), start[1:64:2].count(0)
    if max(even, odd) > min(len(start), 64) // 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


class _Decoder:
    """With no encoding given, the first byte past ASCII picks UTF-8 or Windows-1252."""

    def __init__(self, encoding: str | None) -> None:
        self._open = encoding is None
        self._guessed = False
        self._use(encoding or "utf-8")

    def _use(self, encoding: str) -> None:
        self.encoding = codecs.lookup(encoding).name
        self._decoder = codecs.getincrementaldecoder(encoding)()

    def to_utf8(self, data: bytes) -> bytes:
        """Empty `data` is the end of the file."""
        pending = self._decoder.getstate()[0]
        if self.encoding == "utf-8" and not pending and data.isascii():
            return data
        if self._guessed and (found := _SURELY_UTF8.search(data)):
            raise UnicodeDecodeError(self.encoding, data, *found.span(), "mixed with UTF-8")
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            if not (self._open and error.object[: error.start].isascii()):
                raise
            self._open, self._guessed = False, True
            self._use("cp1252")
            return self.to_utf8(pending + data)
        self._open = self._open and text.isascii()
        return text.encode()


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


def utf8_pieces(path: Path, encoding: str | None, size: int) -> Iterator[tuple[bytes, int]]:
    """Each piece comes with the position in the file on disk."""
    decoder = None
    for index, (data, position) in enumerate(_raw_pieces(path, size)):
        decoder = decoder or _Decoder(encoding or _evident_encoding(data))
        try:
            piece = decoder.to_utf8(data)
        except UnicodeError as error:
            line = _line_of(error, path, decoder.encoding, size, index)
            raise InputError(
                f"{path}, line {line}: the text is not all {decoder.encoding}. "
                "Name the file's encoding with --encoding."
            ) from None
        yield piece if index else piece.removeprefix(codecs.BOM_UTF8), position


def _line_of(error: UnicodeError, path: Path, encoding: str, size: int, piece: int) -> int:
    """Reads the file again, so that sound files do not pay for the counting."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if not isinstance(error, UnicodeDecodeError):
        return 1
    earlier = zip(range(piece), _raw_pieces(path, size), strict=False)
    lines = sum(decoder.decode(data).count("\n") for _, (data, _) in earlier)
    return 1 + lines + error.object[: error.start].decode(encoding, "replace").count("\n")
