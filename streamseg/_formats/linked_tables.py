"""Tables that are JSON lists of records, joined by their tokens. They are read a block at a time, into flat arrays."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from operator import attrgetter
from typing import Any, NewType, NoReturn, TypeVar, get_args

import msgspec
import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_within
from streamseg._formats.text import read_text
from streamseg._storage import DIRECT, stamp
from streamseg._typing import Array

Token = NewType("Token", str)
Link = Token | None
"""It is "" or null where there is no such record."""

_BLOCK_BYTES = 1 << 21
_LARGEST_NUMBER = 1e20


class Record(msgspec.Struct, gc=False):
    token: Token


R = TypeVar("R", bound=Record)


class Tokens:
    """Numbers the tokens of all tables, so that each is held once and links are integers. No link is 0."""

    def __init__(self) -> None:
        self.numbers: defaultdict[str | None, int] = defaultdict(count(2).__next__, {"": 0, None: 0})

    def named(self, numbers: Array) -> list[str]:
        names = list(self.numbers)
        return [names[number] or "" for number in numbers.tolist()]


class Table:
    """`table[name]` is a column: numbered tokens as int32, numbers as float64 of (N,) or (N, K), or else objects."""

    def __init__(self, path: str, tokens: Tokens, columns: dict[str, Array]) -> None:
        self.path, self._tokens, self._columns = path, tokens, columns
        self._drop_repeats()
        for name, values in columns.items():
            if values.dtype == np.float64:
                is_sound = (np.abs(values) < _LARGEST_NUMBER).all(tuple(range(1, values.ndim)))
                self.require(is_sound, f"has a {name} that is out of all range")

    def __len__(self) -> int:
        return len(self["token"])

    def __getitem__(self, name: str) -> Array:
        return self._columns[name]

    def tokens(self, rows: Array) -> list[str]:
        return self._tokens.named(self["token"][rows])

    def rows_of(self, numbers: Array) -> Array:
        """The row that has each numbered token, or −1."""
        rows = np.full(len(self._tokens.numbers), -1, np.int32)
        rows[self["token"]] = np.arange(len(self))
        rows[0] = -1
        return rows[numbers]

    def follow(self, column: str, target: "Table", rows: Array | None = None, fix: str = "") -> Array:
        """The rows of `target` that `column` names, at `rows` or in all. Only `prev` and `next` may give −1."""
        rows = np.arange(len(self)) if rows is None else rows
        numbers = self[column][rows]
        found = target.rows_of(numbers)
        if len(broken := np.flatnonzero((found < 0) & ((numbers > 0) | (column not in ("prev", "next"))))):
            (token,) = self._tokens.named(numbers[broken[:1]])
            problem = f"has the {column} {token!r:.80}, which {os.path.basename(target.path)} lacks"
            self._refuse(rows[broken], problem, f"take all tables from one download{fix}", "missing")
        return found

    def require(self, is_sound: Any, problem: str, rows: Array | None = None, fix: str = "correct it") -> None:
        """`is_sound` has a boolean for each of `rows`, or for all."""
        if not is_sound.all():
            self._refuse(np.flatnonzero(~is_sound) if rows is None else rows[~is_sound], problem, fix, "annotation")

    def _refuse(self, rows: Array, problem: str, fix: str, kind: str) -> NoReturn:
        others = f" (one of {len(rows):,} such records)" if len(rows) > 1 else ""
        raise DataError(self.path, f"the record {self.tokens(rows[:1])[0]!r:.80} {problem}{others}", kind=kind, fix=fix)

    def _drop_repeats(self) -> None:
        """Converters write one pose again for each sensor. Records that share a token but differ are refused."""
        last, every = self.rows_of(self["token"]), np.arange(len(self))
        self.require(last >= 0, "has no token")
        if len(repeats := np.flatnonzero(last != every)):
            for values in self._columns.values():
                is_same = (values[repeats] == values[last[repeats]]).reshape(len(repeats), -1).all(1)
                self.require(is_same, "stands twice, with other values", repeats)
            self._columns = {name: values[last == every] for name, values in self._columns.items()}


class Tables:
    """The tables in one folder."""

    def __init__(self, folder: str, max_bytes: int) -> None:
        self._folder, self._max_bytes, self.tokens = folder, max_bytes, Tokens()

    def read(self, name: str, kind: type[R], keep: Callable[[R], object] | None = None) -> Table:
        """A column for each member of `kind`, of the records that `keep` accepts."""
        path, fields = os.path.join(self._folder, f"{name}.json"), msgspec.structs.fields(kind)
        require_within(path, stamp(path)[0], self._max_bytes, "bytes", "the source's max_annotation_bytes=")
        parts: dict[str, list[Array]] = {field.name: [] for field in fields}
        for records in chain([[]], _records(path, kind, self._max_bytes)):
            kept = records if keep is None else list(filter(keep, records))
            for field in fields:
                parts[field.name].append(self._column(map(attrgetter(field.name), kept), len(kept), field.type))
        return Table(path, self.tokens, {field.name: np.concatenate(parts.pop(field.name)) for field in fields})

    def _column(self, values: Iterator[Any], length: int, kind: Any) -> Array:
        if kind in (Token, Link):
            return np.fromiter(map(self.tokens.numbers.__getitem__, values), np.int32, length)
        if set(members := get_args(kind)) == {float}:
            return np.fromiter(chain.from_iterable(values), np.float64, length * len(members)).reshape(-1, len(members))
        return np.fromiter(values, kind if kind in (float, bool) else object, length)


def _records(path: str, kind: type[R], max_bytes: int) -> Iterator[list[R]]:
    """A block that is cut within a record is no JSON. So it, like another encoding or a fault, goes the slow way."""
    done = 0
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        for block in _blocks(path):
            yield (records := _parsed(block, path, kind, done))
            done += len(records)
        return
    text = read_text(path, max_bytes)
    try:
        is_lenient = "NaN" in text or "Infinity" in text  # as Python writes them; they become null
        raws = msgspec.json.decode(
            msgspec.json.encode(json.loads(text)) if is_lenient else text, type=list[msgspec.Raw]
        )
        for first in range(done, len(raws), 4096):
            yield _parsed(b"[%b]" % b",".join(raws[first : first + 4096]), path, kind, first)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        problem = f"expected a list of records, but the JSON is otherwise, broken or cut short ({error})"
        raise DataError(path, problem, kind="unreadable", fix="download or export it again") from error


def _blocks(path: str) -> Iterator[bytes]:
    """Lists that hold the file's records between them, if no text or inner object has a "}," where it is cut."""
    rest = b""
    with DIRECT.open(path) as file:
        while block := file.read(max(_BLOCK_BYTES, len(rest))):
            # The last record stays behind, so that a comma after it is still a fault.
            if (end := block.rfind(b"},", 0, max(block.rfind(b"{"), 0))) < 0:
                rest += block
            else:
                yield b"".join((rest, memoryview(block)[: end + 1], b"]"))
                rest = b"[" + block[end + 2 :]
    yield rest


def _parsed(data: bytes, path: str, kind: type[R], first: int) -> list[R]:
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(data, type=list[kind], strict=False)  # type: ignore[valid-type]
    records = []
    for number, raw in enumerate(msgspec.json.decode(data, type=list[msgspec.Raw]), first):
        try:
            records.append(msgspec.json.decode(raw, type=kind, strict=False))
        except msgspec.ValidationError as error:
            name = f"number {number}"
            with suppress(msgspec.ValidationError):
                name = f"{msgspec.json.decode(raw, type=Record).token!r:.80}"
            problem = f"the record {name} is malformed: {error}"
            raise DataError(path, problem, kind="annotation", fix="correct it") from error
    return records
