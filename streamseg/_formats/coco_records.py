"""The records of a COCO JSON file. Numbers may be saved as strings, and whole ones as floats."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from streamseg._errors import DataError
from streamseg._formats.limits import read_annotation
from streamseg._formats.text import decode_text

R = TypeVar("R")
Id = int | str
_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Side = Annotated[int, msgspec.Meta(ge=0, le=2**20)]


class Document(Struct):
    """Its records are parsed a few at a time, so that their numbers never all exist as Python objects."""

    images: list[Raw]
    categories: list[Raw] = []
    annotations: list[Raw] | None = None


class Image(Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    height: _Side | None = None
    width: _Side | None = None

    def __post_init__(self) -> None:
        if not self.file_name:  # LVIS has only the address, which ends as the local path does
            self.file_name = "/".join((self.coco_url or "").split("/")[-2:])
        if not self.file_name:
            raise ValueError("it has no file_name")


class Category(Struct, gc=False):
    id: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
    name: str | int = ""
    isthing: bool | int = True
    keypoints: list[str] | None = None


class WrittenId(Struct, gc=False):
    """An id in the type that the file gives it."""

    id: Id


class Rle(Struct, gc=False):
    counts: str | list[Annotated[int, msgspec.Meta(ge=0, lt=2**32)]]
    size: tuple[_Side, _Side]


class Annotation(Struct, gc=False):
    image_id: Id
    category_id: _Whole
    id: Id | None = None
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | int | None = False
    segmentation: list[list[float] | float] | Rle | None = None
    keypoints: list[float] | None = None
    ignore: bool | int | None = False
    rotation: float | None = None
    attributes: Any = None

    def attribute(self, name: str) -> Any:
        return self.attributes.get(name) if isinstance(self.attributes, dict) else None

    def is_crowd(self) -> bool:
        """CVAT gives every object the attribute `occluded`, and sets `iscrowd` on every brush mask."""
        if self.iscrowd and isinstance(self.segmentation, Rle) and self.attribute("occluded") is not None:
            return any(str(self.attribute(name)).lower() in ("true", "1") for name in ("is_crowd", "iscrowd"))
        return bool(self.iscrowd or self.ignore)


class Segment(Struct, gc=False):
    id: Annotated[int, msgspec.Meta(ge=1, lt=2**24)]
    category_id: _Whole
    iscrowd: bool | int | None = False


class PanopticAnnotation(Struct, gc=False):
    image_id: Id
    file_name: str
    segments_info: list[Segment]


def read_document(path: str, max_bytes: int) -> Document:
    data = read_annotation(path, max_bytes, is_large=True)
    if not data.startswith(b"{"):  # a plain file is parsed without a copy
        data = decode_text(data, path).encode()
    try:
        try:
            return msgspec.json.decode(data, type=Document)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Python's own parser names the line. It also reads NaN, which then becomes null.
            return msgspec.json.decode(msgspec.json.encode(json.loads(decode_text(data, path))), type=Document)
    except DataError:
        raise
    except msgspec.ValidationError as error:
        problem = f"expected COCO's images, categories and annotations: {error}"
        raise DataError(path, problem, kind="invalid", fix="export it in that format") from error
    except (ValueError, RecursionError) as error:
        problem = f"the JSON is broken or cut short ({error})"
        raise DataError(path, problem, kind="unreadable", fix="export it again") from error


def parse(path: str, section: str, raws: Sequence[Raw], kind: type[R], first: int = 0) -> list[R]:
    """`raws` are the records of `section` from number `first` on."""
    decode, records = msgspec.json.Decoder(kind, strict=False).decode, []
    try:
        for raw in raws:
            records.append(decode(raw))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        problem = "is not UTF-8 text" if isinstance(error, UnicodeDecodeError) else f"is malformed: {error}"
        raise record_error(path, section, first + len(records), raws[len(records)], problem) from error
    return records


def record_error(path: str, section: str, index: int, raw: Raw, problem: str, kind: str = "annotation") -> DataError:
    record = None
    with suppress(ValueError, RecursionError):
        record = json.loads(bytes(raw).decode(errors="replace"))
    ids = [f"{name} {record[name]!r:.40}" for name in ("id", "image_id") if isinstance(record, dict) and name in record]
    named = f" ({', '.join(ids)})" if ids else ""
    return DataError(path, f"{section}[{index}]{named} {problem}", kind=kind, fix="correct or remove it")


def plain_id(value: Id) -> Id:
    """7, "7" and "7.0" are the same id."""
    if isinstance(value, str) and (digits := value.removesuffix(".0")).isascii() and digits.isdecimal():
        return int(digits) if len(digits) < 19 else value
    return value
