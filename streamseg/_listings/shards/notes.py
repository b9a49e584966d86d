"""The first member of a packed shard: all that its files do not say about their samples."""

import gzip
import json
import re
from typing import NamedTuple

import msgspec
from isal import isal_zlib

from streamseg._decoders.schema import FAULTS, Coding
from streamseg._errors import DataError
from streamseg._listings.shards.schema import Head, parsed
from streamseg._storage.members import MOST_MEMBER_BYTES
from streamseg._structures.classes import Classes, Recoding, common_recoding

VERSION = 2
NOTES_NAME = "__streamseg__/notes.jsonl.gz"
"""WebDataset's readers skip a name that begins like this."""
_UNSAFE = re.compile(r"[%.\\\x00-\x1f\x7f\ud800-\udfff]|^[_/]|/(?=/|$)")


class Notes(NamedTuple):
    """Attributes:
    readings: Each way in which its files are decoded, as JSON.
    rows: For each key, as JSON: its reading's number, which file is what, and its labels.
    groups: For each key, what its source's splits went by, if that was not the key.
    """

    classes: Classes
    readings: tuple[str, ...]
    keys: list[str]
    rows: list[str]
    groups: list[str] | None = None

    def encoded(self, digest: str) -> bytes:
        """With a `digest` of the other members, an index that fits this one fits them all."""
        readings = list(map(json.loads, self.readings))
        head = {"version": VERSION, "digest": digest, "classes": self.classes._asdict(), "readings": readings}
        head |= {} if self.groups is None else {"groups": self.groups}
        return gzip.compress("\n".join([json.dumps(head | {"keys": self.keys}), *self.rows]).encode(), 4, mtime=0)

    @staticmethod
    def read(data: bytes, archive: str) -> "Notes":
        try:
            text = (unpacker := isal_zlib.decompressobj(31)).decompress(data, MOST_MEMBER_BYTES).decode()
            first, *rows = text.split("\n")
            if (version := json.loads(first)["version"]) in (1, VERSION):
                head = parsed(first, Head)
                if not unpacker.eof or not len(head.keys) == len(set(head.keys)) == len(rows):
                    raise ValueError("it lacks a row or a key")
                if head.groups is not None and len(head.groups) != len(rows):
                    raise ValueError("it lacks a group")
                classes = Classes(**msgspec.structs.asdict(head.classes))._replace(recoding=_recoding(head))
                if classes.names is not None and len(classes.names) != classes.number:
                    raise ValueError("its classes and their names differ in number")
                return Notes(classes, tuple(map(json.dumps, head.readings)), head.keys, rows, head.groups)
        except (isal_zlib.error, *FAULTS) as error:  # type: ignore[misc]
            problem = f"its {NOTES_NAME} is damaged ({error})"
            raise DataError(archive, problem, kind="invalid", fix="restore the shard") from error
        problem = f"it has format version {version!r:.20}, but this release reads 1 and {VERSION}"
        raise DataError(archive, problem, kind="invalid", fix="upgrade")


def _recoding(head: Head) -> Recoding | None:
    """Format 1 has it only in its readings."""
    if head.classes.recoding is not None or head.version > 1:
        return head.classes.recoding and Recoding(*head.classes.recoding)
    codings = (msgspec.convert(reading["coding"], Coding) for reading in head.readings if reading.get("coding"))
    return common_recoding(Recoding.of(msgspec.structs.asdict(coding)) for coding in codings)


def stem_of(key: str) -> str:
    """A key as a member's name: without the dot that would end it, and never leading out of a folder."""
    return _UNSAFE.sub(lambda found: "".join(map("%{:02X}".format, found[0].encode(errors="surrogatepass"))), key)
