"""`score`, `-i` and `--labels` turn bytes into text in one way."""

import codecs
import gzip
import os
import random
import warnings
from pathlib import Path

import pytest
from support import run_python

from ortkit import InputError
from ortkit._base.text import read_text
from ortkit.scoring.reading.records import utf8_pieces

pytestmark = pytest.mark.filterwarnings("error::UnicodeWarning")

UTFS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
TEXTS = [
    "5\n",
    "x\n1\n",
    "BMI,ID3\nmustard,é\n",  # the signatures of a bitmap, an MP3 and a tar file
    "page\n<meta charset=windows-1252>é\n",
    "имя,x\nМосква,1\n",
    "s\n€😀𠀀é",
    "s\n" + "a" * 2045 + "😀" * 9,  # a pair of surrogates across the end of the sample
]


def streamed(path, encoding=None, size=0):
    return b"".join(piece for piece, _ in utf8_pieces(path, encoding, size)).decode()


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "in.csv").write_bytes(content)
        return tmp_path / "in.csv"

    return saved


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", UTFS)
def test_every_utf_is_read_without_a_warning(saved, encoding, mark):
    for text in TEXTS:
        content = (mark + text).encode(encoding)
        assert read_text(saved(content)) == streamed(saved(content)) == text
        assert streamed(saved(gzip.compress(content)), size=3) == text


@pytest.mark.parametrize("text", ["東京都" * 99, "Москва" * 99])
def test_utf16_with_a_mark_needs_no_ascii(saved, text):
    for content in (text.encode("utf-16"), codecs.BOM_UTF16_BE + text.encode("utf-16-be")):
        assert read_text(saved(content)) == streamed(saved(content)) == text


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("utf-8", ["é", "€€", "😀", "é€"]), ("cp1252", ["é", "Ã", "€", "„ß“", "é\x1a", "ÿÿÿÿÿ"])],
)
def test_the_first_accent_may_stand_anywhere(saved, encoding, words):
    for word in words:
        for before in range(2**13 - 5, 2**13 + 1):  # around the end of the second piece
            for text in ("a" * before + word, "a" * before + word + "\n"):
                assert streamed(saved(text.encode(encoding)), size=2**12) == text


def test_valid_utf8_is_never_taken_for_anything_else(saved):
    rng = random.Random(0)
    for _ in range(300):
        odd = [chr(rng.randrange(*span)) for span in ((128, 256), (256, 0xD800), (2**16, 2**20))]
        text = "s,t\n" + "".join(rng.choices([*odd, "a", "\n", "\x01", "ab\0c"], k=30))
        assert streamed(saved(text.encode()), size=rng.randrange(1, 9)) == text


@pytest.mark.parametrize(
    "content",
    [
        "s\né\n".encode() + b"\xe9\n",
        "s\né\né".encode()[:-1],
        codecs.BOM_UTF8 + b"s\na\n\xe9\n",
        b"s\n\xe9\n\x81\n",
        "s\na\n\ud800\n".encode("utf-16", "surrogatepass"),
        b"s\n\xe9\n" + "é\n".encode(),
    ],
)
def test_text_that_leaves_its_encoding_is_refused(saved, content):
    with pytest.raises(InputError, match="line 3: the text is not all .*encoding="):
        streamed(saved(content), size=4)
    with pytest.raises(ValueError, match="is not all"):
        read_text(saved(content))


@pytest.mark.parametrize("content", ["café".encode("cp1252"), "Москва".encode("cp1251")])
def test_a_code_page_is_never_guessed_in_silence(saved, content):
    for read, remedy in ((streamed, "encoding="), (read_text, "save the file as UTF-8")):
        with warnings.catch_warnings(record=True, action="always") as told:
            assert read(saved(content)) == content.decode("cp1252")
        (warning,) = told
        assert "read as cp1252" in str(warning.message) and remedy in str(warning.message)
    assert streamed(saved(content), "cp1251") == content.decode("cp1251")


def test_binary_data_is_not_text(saved):
    with pytest.raises(ValueError, match="not text"):
        read_text(saved(bytes(range(100))))


@pytest.mark.posix
def test_a_pipe_is_read_once():
    source, sink = os.pipe()
    with open(source, "rb"):
        with open(sink, "wb") as file:
            file.write("é\r\n".encode("utf-16"))
        assert read_text(Path(f"/dev/fd/{source}")) == "é\n"


def test_ascii_does_not_import_chardet(saved):
    program = """
import pathlib, sys
from ortkit._base.text import read_text

print(read_text(pathlib.Path(sys.argv[1])), "chardet" in sys.modules)
"""
    assert run_python(program, str(saved(b"a"))).split() == ["a", "False"]
