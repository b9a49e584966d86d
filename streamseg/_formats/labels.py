"""From the values or colours in a label file to class ids."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamseg._errors import DataError, some_of, without_fix
from streamseg._formats.agreement import Agreement, LabelFile, is_grey
from streamseg._formats.picture import Picture
from streamseg._formats.witness import current_witness, refuse
from streamseg._kernels.labels import remap
from streamseg._typing import Array, Color


class LabelCoding:
    """One data set's rule for reading labels: colours, then `reduce_zero_label`, then `label_map`, then the range.

    Args:
        num_classes: Ids lie in 0..num_classes − 1 or equal `ignore_index`. None checks nothing.
        colors: The stored value of each colour, for colour-coded files.
        stored_values: The only values that a file may hold, if the data set fixes them.
        agreement: What each file must share with the others. `learn` completes it.
        is_fixed: Whether its source has no arguments for all this, so that errors must not advise them.
    """

    def __init__(
        self,
        num_classes: int | None,
        ignore_index: int,
        reduce_zero_label: bool = False,
        label_map: Mapping[int, int] | None = None,
        colors: Mapping[Color, int] | None = None,
        stored_values: Sequence[int] | None = None,
        agreement: Agreement | None = None,
        is_fixed: bool = False,
    ) -> None:
        self.agreement, self._is_fixed = agreement or Agreement(), is_fixed
        self.num_classes = num_classes
        self.ignore_index = ignore_index
        self.reduces_zero_label = reduce_zero_label
        self._label_map = dict(label_map or {})
        self._colors = None if colors is None else {r << 16 | g << 8 | b: value for (r, g, b), value in colors.items()}
        self._stored_values = stored_values
        self._tables: dict[int, tuple[Array, np.dtype[np.integer]]] = {}

    def learn(self, files: Sequence[LabelFile]) -> None:
        """Call it once, while the source is built, with a sample of the set's label maps."""
        if self._colors is None:
            try:
                self.agreement = self.agreement.learnt(files, self._are_valid)
            except DataError as error:
                raise self.advised(error) from None

    def _are_valid(self, values: set[int]) -> bool:
        return all(abs(value) < 2**62 for value in values) and bool(self._convert(np.array([*values]))[1].all())

    def advised(self, error: DataError) -> DataError:
        """The error, with advice that its source can follow."""
        if not self._is_fixed or not re.search(r"=|label_map", error.fix):
            return error
        fix = "correct the file, or read the files with a source that has label options, such as sources.segmentation"
        return DataError(error.path, without_fix(error.problem, error.fix), kind=error.kind, fix=fix)

    def to_json(self) -> dict[str, Any]:
        """The constructor's arguments as plain values. What `agreement` does not know is left out."""
        doubts_masks, palette, doubts_ignored = self.agreement
        return {
            "num_classes": self.num_classes,
            "ignore_index": self.ignore_index,
            "reduce_zero_label": self.reduces_zero_label,
            "label_map": list(self._label_map.items()),
            "colors": self._colors and [(*color.to_bytes(3), value) for color, value in self._colors.items()],
            "stored_values": self._stored_values and list(self._stored_values),
            **({"doubts_masks": True} if doubts_masks else {}),
            **({"doubts_ignored": True} if doubts_ignored else {}),
            **({} if palette is None else {"palette": palette.hex()}),
        }

    def class_ids(self, picture: Picture, path: str, unit: str = "pixel") -> Array:
        """(H, W) ids, as uint8, uint16 or int32: the first that holds every id this coding can give."""
        if unit == "pixel" and (witness := current_witness()) is not None:
            witness.labels.append((path, picture, self))
        try:
            ids = self.window_ids(picture, path, unit)
        except DataError as error:
            raise self.advised(error) from None
        if unit == "pixel" and self._colors is None:
            self.require_agreement(path, picture, self.agreement.values_in_doubt(picture))
        return ids

    def require_agreement(self, path: str, picture: Picture, values: set[int]) -> None:
        """`values` are those of the whole file, and `picture` is any part of it."""
        if values and (error := self.agreement.fault_in(path, picture, values)):
            refuse(self.advised(error))

    def window_ids(self, picture: Picture, path: str, unit: str = "pixel") -> Array:
        """`class_ids` for a part of a file, which cannot show whether the file agrees with its set."""
        if picture.is_lossy and not self._label_map.keys() >= set(range(1, 255)):
            problem = "expected a lossless label, found JPEG or the like, which changes values"
            fix = "export the labels as PNG, or give a label_map that says what each value from 0 to 255 means"
            raise DataError(path, problem, kind="lossy_label", fix=fix)
        if picture.alpha is not None:
            require_nothing_in_alpha(picture, path)
        if (voids := self._voids(picture, path)) is None:
            return self._ids(picture, path, unit)
        known = self._ids(picture._replace(pixels=picture.pixels[~voids][None]), path, unit)
        ids = np.full(voids.shape, self.ignore_index, known.dtype)
        ids[~voids] = known[0]
        return ids

    def _voids(self, picture: Picture, path: str) -> Array | None:
        """The pixels without data. What the user has said of the nodata value comes before what the file says."""
        if picture.nodata is not None and float(picture.nodata).is_integer() and abs(picture.nodata) < 2**31:
            value = int(picture.nodata)
            key = value - self.reduces_zero_label
            if self._colors is not None:
                pixel = picture._replace(pixels=np.full_like(picture.pixels[:1, :1], value))
                is_said = int.from_bytes(_shown(pixel).tobytes()) in self._colors
            else:
                is_said = key in self._label_map or self.id_of(value) == self.ignore_index
                is_class = not is_said and 0 <= key < (self.num_classes or 1)
                if is_class and (picture.pixels == value).all(2).any():
                    problem = f"its nodata value {value} is also a class, as when a writer copies the image's tags"
                    fix = f"add {key}: {key} to label_map if it is a class, or {key}: {self.ignore_index} if it is void"
                    raise DataError(path, problem, kind="nodata", fix=fix)
            picture = picture._replace(nodata=None) if is_said else picture
        voids = picture.voids()
        return voids if voids is not None and voids.any() else None

    def _ids(self, picture: Picture, path: str, unit: str) -> Array:
        stored = _plain_values(picture, path) if self._colors is None else _color_values(picture, self._colors, path)
        if stored.dtype in (np.uint8, np.uint16):
            table, dtype = self._table(stored.itemsize)
            ids = np.empty(stored.shape, dtype)
            if not remap(_read_only(stored.ravel()), table, ids.ravel()):
                raise self._out_of_range(stored, path, unit)
            return ids if stored.itemsize == 1 else self._clear_of_ignored(ids, stored, path)
        if self.num_classes and 0 <= stored.min(initial=0) <= stored.max(initial=0) <= 255:  # the table is faster
            return self._ids(Picture(stored.astype(np.uint8)[..., None]), path, unit)
        wide_ids, is_valid = self._convert(stored)
        if not is_valid.all():
            raise self._out_of_range(stored, path, unit)
        return self._clear_of_ignored(wide_ids, stored, path).astype(self._dtype(np.iinfo(np.int32).max))

    def _clear_of_ignored(self, ids: Array, stored: Array, path: str) -> Array:
        largest = ids.max(initial=0) if self.agreement.doubts_ignored else 0
        if largest > 255 and np.isin(stored, (255, 255 + self.reduces_zero_label)).any():
            problem = f"its ids go up to {largest}, so 255 could be a class, but that is ignored by default"
            fix = "give num_classes= if it is a class, or ignore_index=255 if it is void"
            raise DataError(path, problem, kind="label_range", fix=fix)
        return ids

    @property
    def has_colors(self) -> bool:
        return self._colors is not None

    def id_of(self, stored: int) -> int:
        return int(self._convert(np.array([stored]))[0][0])

    def unreachable_classes(self, itemsize: int) -> list[int]:
        """Those that no stored value of this many bytes can become."""
        if self.num_classes is None or self.num_classes > 65536:
            return []
        stored = np.arange(1 << 8 * itemsize if itemsize <= 2 else 65538)
        ids, is_valid = self._convert(stored if self._colors is None else np.array(list(self._colors.values())))
        reached = set(ids[is_valid].tolist()) - {self.ignore_index}
        # Sets often count their void class, as the first or the last.
        void = {self.ignore_index} & {0, self.num_classes - 1}
        return sorted(set(range(self.num_classes)) - reached - void)

    def _convert(self, stored: Array) -> tuple[Array, Array]:
        """Each stored value's id, and whether it is allowed."""
        reduced = (stored.astype(np.float64).clip(-(2**62), 2**62) if stored.dtype.kind == "f" else stored).astype(
            np.int64
        )
        if self.reduces_zero_label:
            # A file cannot hold a negative ignore value, so there it is the usual 255, unless that is a class.
            is_usual = self.ignore_index < 0 and (self.num_classes or 0) < 255
            is_ignored = (reduced == 0) | (reduced == (255 if is_usual else self.ignore_index))
            reduced = np.where(is_ignored, self.ignore_index, reduced - 1)
        ids = reduced.copy()
        for old, new in self._label_map.items():
            ids[reduced == old] = new
        is_valid = ((ids >= 0) & (ids < (self.num_classes or 2**31))) | (ids == self.ignore_index)
        if self._stored_values is not None:
            is_valid &= np.isin(stored, self._stored_values) | (stored == self.ignore_index)
        return ids, is_valid

    def _dtype(self, largest_stored: int) -> np.dtype[np.integer]:
        largest = self.num_classes - 1 if self.num_classes else max([largest_stored, *self._label_map.values()])
        return id_dtype(largest, self.ignore_index)

    def _table(self, itemsize: int) -> tuple[Array, np.dtype[np.integer]]:
        if itemsize not in self._tables:
            size = 1 << 8 * itemsize
            ids, is_valid = self._convert(np.arange(size))
            # As unsigned words, so that a negative ignore_index differs from the mark for a bad value.
            self._tables[itemsize] = np.where(is_valid, ids & 0xFFFFFFFF, -1), self._dtype(size - 1)
        return self._tables[itemsize]

    def _out_of_range(self, stored: Array, path: str, unit: str) -> DataError:
        values, counts = np.unique(stored, return_counts=True)
        is_bad = ~self._convert(values)[1]
        found = some_of([f"{v} ({_counted(n, unit)})" for v, n in zip(values[is_bad], counts[is_bad], strict=True)])
        expected = f"class ids 0 to {(self.num_classes or 2**31) - 1} or the ignore value {self.ignore_index}"
        fix = "correct the file, raise num_classes, or send the value to a class or to the ignore value with label_map"
        if self._stored_values is not None:
            expected, fix = f"the data set's own ids, up to {self._stored_values[-1]}", "replace the file"
        elif self.reduces_zero_label or self._label_map:
            expected += " after reduce_zero_label and label_map"
        return DataError(path, f"the label holds the value {found}; expected {expected}", kind="label_range", fix=fix)


def id_dtype(*ids: int) -> np.dtype[np.integer]:
    """The first of uint8, uint16 and int32 that holds them all."""
    return np.dtype(np.int32 if min(ids) < 0 or max(ids) > 65535 else np.min_scalar_type(max(ids)))


def _read_only(array: Array) -> Array:
    array.setflags(False)  # type: ignore[call-arg]  # one kind of array, so one compilation
    return array


def _counted(count: int, unit: str) -> str:
    return f"{count} {unit}{'' if count == 1 else 's'}"


def require_nothing_in_alpha(picture: Picture, path: str) -> None:
    if picture.has_data_in_alpha():
        problem = "expected one class id per pixel, found a further band of data that is marked as alpha"
        raise DataError(path, problem, kind="invalid", fix="save the label with one band")
    if picture.alpha is None or picture.mask is not None:
        return
    if (picture.alpha != picture.alpha[0, 0]).any() and (picture.pixels == picture.pixels[0, 0]).all():
        problem = "it is one colour, and its mask is in the alpha channel"
        raise DataError(path, problem, kind="color_label", fix="save that channel as grey")


def _shown(picture: Picture) -> Array:
    """Its colours as a viewer shows them."""
    rgb = picture.colors()
    if picture.white == 255 or picture.palette is not None or picture.pixels.dtype != np.uint8:
        return rgb
    return np.rint(rgb * (255 / picture.white)).clip(0, 255).astype(np.uint8)


def _plain_values(picture: Picture, path: str) -> Array:
    pixels = picture.pixels
    if not is_grey(pixels):
        if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
            problem = f"expected one class id per pixel, found {pixels.shape[2]} bands of {pixels.dtype}"
            fix = "save it as one band of shape (height, width); for a band for each class, that is their argmax"
            raise DataError(path, problem, kind="invalid", fix=fix)
        fix = "give the colour table as palette=[(r, g, b), ...] in class order"
        raise DataError(path, "expected one class id per pixel, found colours", kind="color_label", fix=fix)
    values = np.ascontiguousarray(pixels[..., 0])
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all():
        problem = "expected whole class ids, found fractions or NaN"
        raise DataError(path, problem, kind="label_range", fix="export the label as integers")
    return values.astype(np.uint8) if values.dtype.kind == "b" else values


def packed_colors(pixels: Array) -> Array:
    """(H, W) int32, from (H, W, 3) uint8."""
    packed: Array = pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
    return packed


def _color_values(picture: Picture, known: Mapping[int, int], path: str) -> Array:
    rgb = _shown(picture)
    if rgb.dtype != np.uint8 or rgb.shape[2] != 3:
        problem = f"palette= expects 8-bit RGB, found {rgb.shape[2]} channels of {rgb.dtype}"
        raise DataError(path, problem, kind="invalid", fix="leave palette= out")
    packed = packed_colors(rgb).reshape(-1)
    starts = np.flatnonzero(np.diff(packed, prepend=-1))  # look up each run of one colour once
    colors, color_of_run = np.unique(packed[starts], return_inverse=True)
    unknown = [color for color in colors.tolist() if color not in known]
    if unknown:
        found = [
            f"{(c >> 16, c >> 8 & 255, c & 255)} ({_counted(int((packed == c).sum()), 'pixel')})" for c in unknown[:3]
        ]
        fix = "add the colour to palette=, or leave palette= out if the file holds class ids"
        problem = f"{len(unknown)} of its colours are not in the palette: {', '.join(found)}"
        raise DataError(path, problem, kind="color_label", fix=fix)
    values = np.array([known[color] for color in colors.tolist()], np.int64)
    if values.min(initial=0) >= 0 and values.max(initial=0) <= 255:
        values = values.astype(np.uint8)
    return np.repeat(values[color_of_run], np.diff(starts, append=packed.size)).reshape(rgb.shape[:2])
