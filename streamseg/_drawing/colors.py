"""Colours for classes and for numbers."""

import colorsys
from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamseg._typing import Array, Color

_GOLDEN_RATIO = 0.6180339887
_RAMP = np.array([(70, 40, 140), (50, 110, 190), (40, 170, 160), (130, 210, 80), (255, 235, 60)])
_MOST_IN_LEGEND = 40
NO_VALUE: Color = (128, 128, 128)
_CHECKER, _STRIPE = 6, 6


class Legend:
    """The classes and the patterns that a picture has used so far."""

    def __init__(self, names: Sequence[str] | None, palette: Sequence[Color] | None) -> None:
        self._names, self._palette = names or (), palette or ()
        self._uses = Counter[int]()
        self._patterns: dict[str, Array] = {}

    def name(self, label: int) -> str:
        return (0 <= label < len(self._names) and self._names[label]) or f"class {label}"

    def color(self, label: int, uses: int = 1) -> Color:
        self._uses[label] += uses
        if 0 <= label < len(self._palette):
            return self._palette[label]
        hue, shade = (0.58 + label * _GOLDEN_RATIO) % 1, label // 5 % 3
        red, green, blue = colorsys.hsv_to_rgb(hue, (0.75, 0.45, 0.95)[shade], (0.95, 1.0, 0.7)[shade])
        return round(255 * red), round(255 * green), round(255 * blue)

    def colored(self, labels: Array, ignore_index: int) -> Array:
        """(..., 3) uint8 for an array of class ids."""
        found, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
        table = [
            NO_VALUE if label == ignore_index else self.color(label, count)
            for label, count in zip(found.tolist(), counts.tolist(), strict=True)
        ]
        return np.array(table, np.uint8).reshape(-1, 3)[places.reshape(labels.shape)]

    def marked(self, pixels: Array, where: Array, meaning: str) -> Array:
        """(H, W, 3) `pixels` with the pattern for "padding", "ignored" or "hidden patch" on `where`."""
        if not where.any():
            return pixels
        self._patterns[meaning] = _pattern(np.full((12, 12, 3), NO_VALUE, np.uint8), meaning)
        return np.where(where[..., None], _pattern(pixels, meaning), pixels)

    def entries(self) -> list[tuple[Array | None, str]]:
        """Swatches, (12, 12, 3) uint8, with their text. Past a limit, the rarest classes are only counted."""
        shown = sorted(label for label, _ in self._uses.most_common(_MOST_IN_LEGEND))
        entries: list[tuple[Array | None, str]] = [
            (np.full((12, 12, 3), self.color(label, 0), np.uint8), self._text(label)) for label in shown
        ]
        if rest := len(self._uses) - len(shown):
            entries.append((None, f"and {rest} more"))
        return entries + [(swatch, meaning) for meaning, swatch in self._patterns.items()]

    def _text(self, label: int) -> str:
        name = self.name(label)
        return name if name == f"class {label}" else f"{label} {name}"


def _pattern(pixels: Array, meaning: str) -> Array:
    rows, columns = np.indices(pixels.shape[:2])[..., None]
    if meaning == "padding":
        shades = np.where((rows // _CHECKER + columns // _CHECKER) % 2, 200, 240).repeat(3, 2)
    else:
        shades = np.where((rows + columns) % _STRIPE == 0, 255, pixels) if meaning == "ignored" else 110 + pixels // 8
    return shades.astype(np.uint8)


def stretched(values: Array, is_real: Array | None = None) -> Array:
    """From 0 to 1 between the 1st and the 99th percentile of the finite values that are real. NaN stays."""
    values = np.where(np.isfinite(values), values, np.nan)
    known = values if is_real is None else values[is_real]
    known = known[~np.isnan(known)]
    if known.size == 0:
        return values
    low, high = np.percentile(known, (1, 99))
    low, high = (known.min(), known.max()) if low == high else (low, high)  # a sparse field
    result: Array = ((values - low) / (high - low or 1)).clip(0, 1)
    return result


def ramp(fractions: Array) -> Array:
    """(..., 3) uint8 from violet at 0 to yellow at 1, and grey for NaN."""
    places = np.nan_to_num(fractions) * (len(_RAMP) - 1)
    colors = np.stack([np.interp(places, np.arange(len(_RAMP)), channel) for channel in _RAMP.T], -1)
    return np.where(np.isnan(fractions)[..., None], NO_VALUE, colors).astype(np.uint8)


def blended(pixels: Array, colors: Array | Color, opacity: float) -> Array:
    result: Array = np.rint((1 - opacity) * pixels + opacity * np.asarray(colors)).astype(np.uint8)
    return result
