"""The first member of a packed shard: all that its files do not say about their samples."""

import gzip
import json
import re
from typing import Any, NamedTuple

from isal import isal_zlib

from streamseg._errors import DataError
from streamseg._formats.storage.zips import MOST_MEMBER_BYTES
from streamseg._structures.classes import Classes

VERSION = 1
NOTES_NAME = "__streamseg__/notes.jsonl.gz"
"""WebDataset's readers skip a name that begins like this."""
_UNSAFE = re.compile(r"[%.\\\x00-\x1f\x7f\ud800-\udfff]|^[_/]|/(?=/|$)")


class Notes(NamedTuple):
    """Attributes:
    readings: Each way in which its files are decoded, as JSON.
    rows: For each key, as JSON: its reading's number, which file is what, and its labels.
    """

    classes: Classes
    readings: tuple[str, ...]
    keys: list[str]
    rows: list[str]

    def encoded(self, digest: str) -> bytes:
        """With a `digest` of the other members, an index that fits this one fits them all."""
        readings = list(map(json.loads, self.readings))
        head = {"version": VERSION, "digest": digest, "classes": self.classes._asdict(), "readings": readings}
        return gzip.compress("\n".join([json.dumps(head | {"keys": self.keys}), *self.rows]).encode(), 4, mtime=0)

    @staticmethod
    def read(data: bytes, archive: str) -> "Notes":
        try:
            text = (unpacker := isal_zlib.decompressobj(31)).decompress(data, MOST_MEMBER_BYTES).decode()
            first, *rows = text.split("\n")
            if (head := json.loads(first))["version"] == VERSION:
                if not unpacker.eof or len(head["keys"]) != len(rows):
                    raise ValueError("they are cut short")
                classes = Classes(**as_tuples(head["classes"]))
                return Notes(classes, tuple(map(json.dumps, head["readings"])), head["keys"], rows)
        except (isal_zlib.error, ValueError, KeyError, TypeError) as error:  # type: ignore[misc]
            raise DataError(archive, f"its {NOTES_NAME} is damaged ({error}); restore the shard") from error
        raise DataError(archive, f"it has format version {head['version']}, but this release reads {VERSION}; upgrade")


def as_tuples(value: Any) -> Any:
    """JSON's lists, at any depth."""
    if isinstance(value, dict):
        return {name: as_tuples(item) for name, item in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def stem_of(key: str) -> str:
    """A key as a member's name: without the dot that would end it, and never leading out of a folder."""
    return _UNSAFE.sub(lambda found: "".join(map("%{:02X}".format, found[0].encode(errors="surrogatepass"))), key)
