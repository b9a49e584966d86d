"""Label maps that load without an error, or fail for a reason that only the whole set shows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import some_of
from streamseg._formats.agreement import ANY_PALETTE, Agreement, is_grey
from streamseg._formats.labels import LabelCoding, packed_colors
from streamseg._formats.paged import value_counts
from streamseg._formats.picture import Picture
from streamseg._inspection.checking.report import Finding, Findings, Severity
from streamseg._typing import Array, Color

_FEWEST_STRAY_VALUES = 6
_STRAY_CORE_SHARE = 0.25
_SURELY_STRAY_VALUES = 20
_SMALLEST_SIDE = 96  # below this, real objects are specks too
_MOST_COLORS = 256


def count_values(array: Array) -> dict[int, int]:
    return dict(zip(*(part.tolist() for part in value_counts(array)), strict=True)) if array.size else {}


class StoredLabel(NamedTuple):
    """One label file, before any coding.

    Attributes:
        values: Its values, or for an RGB file its packed colours. None if there are too many to be classes.
        colors: The colour of each of `values`, unless it is grey.
        strays: How many values lie only in specks and thin seams, if so many that they cannot be classes.
    """

    path: str
    coding: LabelCoding | None
    dtype: np.dtype[Any]
    values: list[int]
    colors: list[Color] | None
    is_rgb: bool
    strays: int
    is_inverted: bool

    @staticmethod
    def of(path: str, picture: Picture, coding: LabelCoding | None) -> "StoredLabel | None":
        pixels = picture.pixels
        is_rgb = not is_grey(pixels)
        is_odd_color = is_rgb and (pixels.shape[2] != 3 or pixels.dtype != np.uint8)
        if picture.is_lossy or pixels.dtype.kind == "f" or is_odd_color:
            return None  # the reader has its own word on these
        plane = packed_colors(pixels) if is_rgb else pixels[..., 0]
        voids = picture.voids()
        counts = count_values(plane if voids is None else plane[~voids])
        values, colors = list(map(int, counts)), None
        if is_rgb:
            colors = [(value >> 16, value >> 8 & 255, value & 255) for value in values]
        elif picture.palette is not None:
            colors = [(red, green, blue) for red, green, blue in picture.palette[values].tolist()]
        return StoredLabel(
            path, coding, pixels.dtype, values, colors, is_rgb, _strays(plane, counts), picture.is_inverted
        )


def _strays(plane: Array, counts: dict[int, int]) -> int:
    """Compression and smooth resizing leave many values that hardly ever fill two by two pixels."""
    if len(counts) <= _FEWEST_STRAY_VALUES or min(plane.shape) < _SMALLEST_SIDE:
        return 0
    corner = plane[:-1, :-1]
    is_core = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
    whole, edges = count_values(corner), count_values(corner[~is_core])
    strays = sum(1 - edges.get(value, 0) / count < _STRAY_CORE_SHARE for value, count in whole.items())
    return strays if strays >= max(_FEWEST_STRAY_VALUES, len(counts) / 2) else 0


class LabelSurvey:
    """All label files of a set.

    Attributes:
        colors: Those of all files; None once a file is grey or blurred, or they are too many for a palette.
        needs_palette: Whether some file's values are colours, or indices of its own.
        shown, indices: In palette files, the first colour of each value, and the first value and file of each colour.
        has_masks: Whether some file holds just 0 and 255, and 255 is being ignored.
        shows_void: Whether other files show that 255 cannot be the foreground of a set of two classes.
    """

    def __init__(self, ignore_index: int) -> None:
        self.colors: set[Color] | None = set()
        self.needs_palette = self.has_masks = self.shows_void = False
        self.codings: dict[int, tuple[LabelCoding, int]] = {}
        """Each coding with the most bytes that its files give a value."""
        self._ignore_index = ignore_index
        self.indices: dict[Color, tuple[int, str]] = {}
        self.shown: dict[int, Color] = {}
        self._black_and_white = Findings()
        self._uses_255_as_void = False

    def add(self, label: StoredLabel) -> Iterator[Finding]:
        coding = label.coding
        if coding is not None:
            size = max(label.dtype.itemsize, self.codings.get(id(coding), (coding, 0))[1])
            self.codings[id(coding)] = coding, size
        if label.strays:
            problem = f"{label.strays} of its {len(label.values)} values lie only in specks and thin seams"
            fix = "export the label again from its original, never through JPEG, and resize it with 'nearest' alone"
            severity: Severity = "error" if label.strays >= _SURELY_STRAY_VALUES else "warning"
            yield Finding(severity, "lossy_label", label.path, f"{problem}, as after JPEG or a smooth resize", fix)
        if self.colors is not None:
            greys = [(value, value, value) for value in label.values] if len(label.values) == 1 else None
            own = label.colors or (greys if label.dtype == np.uint8 else None)
            self.colors.update(own or ())
            self.colors = None if own is None or label.strays or len(self.colors) > _MOST_COLORS else self.colors
        if coding is not None and coding.has_colors:
            return
        if label.is_rgb:
            self.needs_palette = True
            return
        if label.is_inverted:
            problem = "it is a TIFF that shows 0 as white, and its stored values are taken as the classes"
            fix = "if what a viewer shows is meant, give palette=[(0, 0, 0), (255, 255, 255)]"
            yield Finding("warning", "inverted_label", label.path, problem, fix)
        agreement = Agreement() if coding is None else coding.agreement
        if not label.is_inverted and agreement.palette != ANY_PALETTE:
            # Where the coding knows the set's palette, the reader names the odd files.
            yield from (finding for finding in self._own_indices(label) if agreement.palette is None)
        ignores_255 = (255 if coding is None else coding.id_of(255)) == self._ignore_index
        if ignores_255 and 255 in label.values and set(label.values) <= {0, 255} and len(label.values) == 2:
            problem = "it holds only 0 and 255, and 255 is ignored, so its foreground is never learnt"
            fix = "give label_map={255: 1}, or save the foreground as its class id"
            self.has_masks = True
            if not agreement.doubts_masks:  # else the reader has refused it
                self._black_and_white.add(Finding("warning", "binary_label", label.path, problem, fix))
        elif others := set(label.values) - {0, 255}:
            self._uses_255_as_void |= 255 in label.values
            self.shows_void |= self._uses_255_as_void or others != {1}

    def _own_indices(self, label: StoredLabel) -> Iterator[Finding]:
        colors = label.colors or []
        for index, color in zip(label.values, colors, strict=False):
            self.needs_palette |= self.shown.setdefault(index, color) != color
            is_telling = colors.count(color) == 1 and len(self.indices) < 2**16
            first, other = self.indices.setdefault(color, (index, label.path)) if is_telling else (index, "")
            if first != index and color != (0, 0, 0):  # black also pads a short palette
                self.needs_palette = True
                problem = f"the colour {color} is value {index} here, but {first} in {other}"
                fix = "if the colours are the classes, give them as palette="
                yield Finding("error", "color_label", label.path, problem, fix)
                return

    def differs_from(self, other: "LabelSurvey") -> bool:
        """Whether the palette files of two splits disagree."""
        return any(other.shown.get(index, color) != color for index, color in self.shown.items()) or any(
            any(color) and other.indices.get(color, first)[0] != first[0] for color, first in self.indices.items()
        )

    def conclude(self, findings: Findings) -> None:
        """A file of 0 and 255 is ordinary only where other files mark void with 255 too."""
        if not self._uses_255_as_void:
            findings.take(self._black_and_white, severity="warning" if self.shows_void else "error")
        for coding, size in self.codings.values():
            if lost := coding.unreachable_classes(size):
                problem = (
                    f"no value in a {8 * size}-bit label becomes class {some_of(lost, 10)}, so it can never appear"
                )
                fix = "correct num_classes, palette, reduce_zero_label, label_map or ignore_index"
                findings.add(Finding("error", "impossible_class", "", problem, fix))
                return
