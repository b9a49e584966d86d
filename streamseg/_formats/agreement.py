"""What a label file must share with the rest of its set, so that an id means one thing in all of them.

A few files are looked at once, when the source is built. Every file is then held against what they showed, so no
verdict depends on the order of reading or on the worker.
"""

from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import decode_picture
from streamseg._formats.picture import Picture, full_palette
from streamseg._formats.pillow import has_palette
from streamseg._formats.tiff_windows import open_windows
from streamseg._formats.witness import current_witness
from streamseg._storage import Reads, overlapped, read_bytes, stamp
from streamseg._storage.files import opens_whole
from streamseg._typing import Array

FILES_SAMPLED = 32
ANY_PALETTE = b""
"""The user has said that the indices are the classes."""
_GREYS = np.arange(256, dtype=np.uint8).repeat(3).tobytes()
_MOST_SAMPLED_PIXELS = 1 << 26
_SAMPLED_SIDE = 2048
_MASK = {0, 255}
_DIM = 64


class LabelFile(NamedTuple):
    """`read` gives its bytes, if its path is not the way to them."""

    path: str
    read: Callable[[], bytes | None] | None = None


class _Glimpse(NamedTuple):
    path: str
    palette: bytes | None
    values: set[int]
    is_whole: bool = True
    is_repacked: bool = False


class Agreement(NamedTuple):
    """Attributes:
    doubts_masks: Whether 255 is ignored only by default, and no file is known to hold a class but 0.
    palette: The 256 RGB triples that a palette file's values must show, or `ANY_PALETTE`. None if it is not known.
    doubts_ignored: Whether 255 is ignored only by default, and nothing says that the classes end below it.
    """

    doubts_masks: bool = False
    palette: bytes | None = None
    doubts_ignored: bool = False

    def values_in_doubt(self, picture: Picture) -> set[int]:
        """Those that `fault_in` must see. Usually there are none, and no pixel is looked at."""
        own = _palette_of(picture)
        is_odd = own and ((self.palette and own != self.palette) or self._doubts_greys(own, picture.is_repacked))
        return _values(picture) if self.doubts_masks or is_odd else set()

    def fault_in(self, path: str, picture: Picture, values: set[int]) -> DataError | None:
        return self.fault(_Glimpse(path, _palette_of(picture), values, is_repacked=picture.is_repacked))

    def learnt(self, files: Sequence[LabelFile], are_valid: Callable[[set[int]], object]) -> "Agreement":
        """From a sample of the set. It raises if one of these files disagrees, unless a check will name them all."""
        doubts, palette, _ = self
        if not files or not (doubts or palette is None):
            return self
        seen: list[_Glimpse] = []
        for part in (files[:1], files[1:]):  # the first usually ends the doubt, which spares decoding the rest
            seen += filter(None, overlapped(partial(_unwitnessed, needs_values=doubts), part, files[0].path))
            doubts = doubts and not any(file.values - _MASK and are_valid(file.values) for file in seen)
        if palette is None and seen:
            palettes = [file.palette for file in seen if file.palette] or [_GREYS]
            palette = palettes[0]
            for other in palettes:  # some writers leave out the colours past a file's largest value
                palette = other if other.startswith(palette.rstrip(b"\0")) else palette
        agreement = self._replace(doubts_masks=doubts, palette=palette)
        for file in seen if current_witness() is None else ():
            if file.is_whole and (error := agreement.fault(file)):
                raise error
        return agreement

    def _doubts_greys(self, palette: bytes | None, is_repacked: bool) -> bool:
        """Whether a palette may be what is left of grey class ids. Greys that were chosen to be seen are brighter."""
        if palette is None or self.palette == ANY_PALETTE:
            return False
        greys = palette[::3]
        return greys == palette[1::3] == palette[2::3] and (
            is_repacked or 0 < max(set(greys) - {255}, default=0) < _DIM
        )

    def fault(self, file: _Glimpse) -> DataError | None:
        if file.palette and self._doubts_greys(file.palette, file.is_repacked):
            greys = {value: file.palette[3 * value] for value in sorted(file.values)}
            if odd := [value for value, grey in greys.items() if grey != value]:
                table = ", ".join(f"{(grey,) * 3}: {grey}" for grey in list(greys.values())[:3])
                return DataError(
                    file.path,
                    f"its palette shows value {odd[0]} as the grey {greys[odd[0]]}, and either could be class ids",
                    kind="color_label",
                    fix=f"if the greys are, give palette={{{table}, …}}; if the values are, palette='indices'",
                )
        if self.palette and file.palette:
            own, usual = full_palette(file.palette), full_palette(self.palette)
            if odd := [value for value in sorted(file.values) if (own[value] != usual[value]).any()]:
                return DataError(
                    file.path,
                    f"its palette gives value {odd[0]} the colour {tuple(own[odd[0]].tolist())}, unlike other labels",
                    kind="color_label",
                    fix="if the colours are the classes, give them as palette=; if the values are, palette='indices'",
                )
        if self.doubts_masks and 255 in file.values and file.values <= _MASK:
            return DataError(
                file.path,
                "it holds no value but 0 and 255, like the labels that were sampled, and 255 is ignored by default",
                kind="binary_label",
                fix="give label_map={255: 1} if 255 is the foreground, or ignore_index=255 if it is void",
            )
        return None


def sampled(count: int) -> list[int]:
    """Indices that are spread evenly over a set."""
    return [number * count // min(count, FILES_SAMPLED) for number in range(min(count, FILES_SAMPLED))]


def _unwitnessed(file: LabelFile, needs_values: bool) -> _Glimpse | None:
    """So that a source learns the same under a check, which reads large files in another way."""
    return Context().run(_glimpse, file, needs_values)


def _glimpse(file: LabelFile, needs_values: bool) -> _Glimpse | None:
    """None for a bad or a huge file, on which `decode` has the word."""
    try:
        held = None if file.read is None else file.read()
        if held is None and opens_whole(file.path):
            if stamp(file.path)[0] > _MOST_SAMPLED_PIXELS:
                return None
            held = read_bytes(file.path)
        reads = Reads(None if held is None else {file.path: held})
        if windows := open_windows(file.path, 2**62, reads):
            if np.prod(windows.segment_shape) > _MOST_SAMPLED_PIXELS:
                return None
            part = windows.blank()
            if needs_values:
                bottom, right = (min(side, _SAMPLED_SIDE) for side in windows.shape)
                part = windows.read(0, 0, bottom, right, keeps=False)
            return _Glimpse(file.path, _palette_of(part), _values(part), is_whole=False)
        data = reads.read(file.path)
        if not needs_values and not has_palette(data):
            return _Glimpse(file.path, None, set())
        picture = decode_picture(data, file.path, _MOST_SAMPLED_PIXELS)
    except DataError:
        return None
    is_plain = not picture.is_lossy and is_grey(picture.pixels)
    return _Glimpse(file.path, _palette_of(picture), _values(picture)) if is_plain else None


def is_grey(pixels: Array) -> bool:
    return pixels.shape[2] == 1 or bool((pixels == pixels[..., :1]).all())


def _palette_of(picture: Picture) -> bytes | None:
    return None if picture.palette is None or picture.is_inverted else picture.palette.tobytes()


def _values(picture: Picture) -> set[int]:
    """Those of the pixels that hold data."""
    plane, voids = picture.pixels[..., 0], picture.voids()
    flat = plane.reshape(-1) if voids is None else plane[~voids]
    return {*flat[:1].tolist(), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}  # labels come in long runs
