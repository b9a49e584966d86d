"""PASCAL VOC's XML boxes."""

import math
from typing import NamedTuple
from xml.etree import ElementTree

from streamseg._errors import DataError
from streamseg._formats.annotations import turned_corners
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._formats.text import decode_text
from streamseg._typing import Array, Shape


class VocObject(NamedTuple):
    """`box` is xyxy with pixel i spanning i to i + 1. The file counts pixels from 1 and includes both ends.

    `corners`, (4, 2), are those of a turned box, which `box` then encloses.
    """

    name: str
    box: tuple[float, float, float, float]
    is_difficult: bool
    corners: Array | None


class VocFile(NamedTuple):
    """`shape` is the stated (height, width), or (0, 0)."""

    shape: Shape
    objects: list[VocObject]
    is_segmented: bool


def read_voc_xml(path: str, max_bytes: int = MAX_IMAGE_ANNOTATION_BYTES) -> VocFile:
    """The objects' parts, such as a person's head, are left out."""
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
            box, corners = _box(element)
            if not (name := " ".join((element.findtext("name") or "").split())):
                raise ValueError("it has no <name>")
        except ValueError as error:
            raise DataError(path, f"object {number}: {error}", kind="annotation", fix="correct or remove it") from error
        objects.append(VocObject(name, box, _is_set(element, "difficult"), corners))
    return VocFile((height, width) if min(height, width) > 0 else (0, 0), objects, _is_set(root, "segmented"))


def _is_set(element: ElementTree.Element, tag: str) -> bool:
    return (element.findtext(tag) or "").strip().lower() in ("1", "1.0", "true")


def _box(element: ElementTree.Element) -> tuple[tuple[float, float, float, float], Array | None]:
    """The upright box, and the corners of one that CVAT (in degrees) or roLabelImg (in radians) has turned."""
    if element.find("robndbox") is not None:
        x, y, width, height, angle = (_number(element, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h", "angle"))
        box, degrees = (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
    elif element.find("bndbox") is None and (element.find("polygon") is not None or element.find("segm") is not None):
        raise ValueError("it has an outline and no <bndbox>, as in LabelMe's XML, which is not read")
    else:
        left, top, right, bottom = (_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
        box, degrees = (left - 1, top - 1, right, bottom), 0.0
        for attribute in element.iterfind("attributes/attribute"):
            if (attribute.findtext("name") or "").strip().lower() == "rotation":
                degrees = _number(attribute, "value", default=0)
        for tag in ("rotation", "angle", "bndbox/rotation", "bndbox/angle"):
            if _number(element, tag, default=0):
                raise ValueError(f"it is rotated by <{tag}>, whose unit and centre are not known")
    if not degrees:
        return box, None
    corners = turned_corners(box, degrees)
    (left, top), (right, bottom) = corners.min(0).tolist(), corners.max(0).tolist()
    return (left, top, right, bottom), corners


def _parse(data: bytes, path: str) -> ElementTree.Element:
    source = decode_text(data, path).lstrip()
    if "<!ENTITY" in source:
        problem = "expected plain XML, found entity definitions, which can expand without bound"
        raise DataError(path, problem, kind="invalid", fix="export it again")
    try:
        root = ElementTree.fromstring(source)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        problem = f"the XML is broken or cut short ({error})"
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
