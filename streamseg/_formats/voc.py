"""PASCAL VOC's XML boxes."""

import codecs
import math
from typing import NamedTuple
from xml.etree import ElementTree

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._formats.text import decode_text
from streamseg._typing import Shape


class VocObject(NamedTuple):
    """`box` is xyxy with pixel i spanning i to i + 1. The file counts pixels from 1 and includes both ends."""

    name: str
    box: tuple[float, float, float, float]
    is_difficult: bool


def read_voc_xml(path: str, max_bytes: int = MAX_IMAGE_ANNOTATION_BYTES) -> tuple[Shape, list[VocObject]]:
    """The stated (height, width), or (0, 0), and the objects. Their parts, such as a person's head, are left out."""
    root = _parse(read_annotation(path, max_bytes), path)
    if root.tag != "annotation":
        problem = f"expected <annotation> as the outer element, found <{root.tag}>"
        raise DataError(path, problem, kind="invalid", fix="export it again")
    try:
        height, width = (int(_number(root, f"size/{side}", default=0)) for side in ("height", "width"))
    except ValueError as error:
        raise DataError(path, f"{error}", kind="invalid", fix="correct it") from error
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        try:
            left, top, right, bottom = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
            if not (name := " ".join((element.findtext("name") or "").split())):
                raise ValueError("it has no <name>")
        except ValueError as error:
            raise DataError(path, f"object {number}: {error}", kind="annotation", fix="correct or remove it") from error
        is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true")
        objects.append(VocObject(name, (left - 1, top - 1, right, bottom), is_difficult))
    return (height, width) if min(height, width) > 0 else (0, 0), objects


def _parse(data: bytes, path: str) -> ElementTree.Element:
    has_mark = data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Without a byte-order mark, the parser follows the encoding that the file declares.
    source = decode_text(data, path).lstrip() if has_mark else data.lstrip()
    if b"<!ENTITY" in data.replace(b"\0", b""):
        problem = "expected plain XML, found entity definitions, which can expand without bound"
        raise DataError(path, problem, kind="invalid", fix="export it again")
    try:
        root = ElementTree.fromstring(source)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        problem = f"the XML is broken, cut short or not UTF-8 ({error})"
        raise DataError(path, problem, kind="unreadable", fix="export it again") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _number(element: ElementTree.Element, tag: str, default: float | None = None) -> float:
    text = (element.findtext(tag) or "").strip()
    try:
        value = default if not text and default is not None else float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < 2**31:
        raise ValueError(f"expected a number in <{tag}>, found {text!r}")
    return value
