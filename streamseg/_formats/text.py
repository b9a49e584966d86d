"""Text files, as editors on any system save them."""

import codecs
import re

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES, read_annotation
from streamseg._storage import DIRECT, Reads

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str, max_bytes: int = MAX_SET_ANNOTATION_BYTES, reads: Reads = DIRECT) -> str:
    return decode_text(read_annotation(path, max_bytes, reads=reads), path)


def decode_text(data: bytes, path: str) -> str:
    """UTF-8, or UTF-16 or UTF-32 with a byte-order mark. Other encodings are not guessed."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not {error.encoding.upper()} text"
        raise DataError(path, problem, kind="annotation", fix="save the file as UTF-8") from error
    if "\0" in text:
        raise DataError(path, "expected text, found zero bytes", kind="invalid", fix="save the file as UTF-8")
    return text


def read_lines(path: str, max_bytes: int = MAX_SET_ANNOTATION_BYTES, reads: Reads = DIRECT) -> list[tuple[int, str]]:
    """(line number, stripped text) for each line that is not blank."""
    text = read_text(path, max_bytes, reads).replace("\ufeff", "")
    lines = (line.strip().rstrip("\x1a").rstrip() for line in re.split(r"\r\n?|\n", text))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def read_class_list(path: str) -> list[str]:
    """One name a line, perhaps in quotes. A comment needs a space after its "#", since that can be a class."""
    names = (line for _, line in read_lines(path) if not line.startswith("# "))
    return [name[1:-1] if len(name) > 2 and name[0] == name[-1] == '"' else name for name in names]
