"""Point files that are a plain table of float32."""

import numpy as np

from streamseg._errors import DataError
from streamseg._kernels.clouds import largest_magnitude
from streamseg._kernels.widths import column_contrasts
from streamseg._typing import Array

_WIDTHS = range(3, 13)
_SAMPLED_VALUES = 4096
_FEWEST_VALUES = 240
_LARGEST_COORDINATE = 1e8
_ROUNDING = 1e-7


def largest_of(points: Array) -> float:
    """The largest magnitude in a 2D float32 array; NaN if it holds one."""
    return largest_magnitude(np.ascontiguousarray(points))  # type: ignore[no-any-return]


def largest_in(data: bytes) -> float:
    """`largest_of` a raw file's values."""
    return largest_of(np.ndarray((1, len(data) // 4), "<f4", data))


def read_binary(data: bytes, path: str, width: int, largest: float) -> Array:
    """(N, width) float32. The file does not state its width, so its size and its values are both tested."""
    if len(data) % 4:
        problem = f"expected float32 values, found {len(data)} bytes"
        raise DataError(path, problem, kind="unreadable", fix="is the file cut short? Replace it")
    values = np.frombuffer(data, "<f4")
    likely = _likely_width(values, width)
    if likely is not None or len(values) % width:
        fitting = [candidate for candidate in _WIDTHS if len(values) % candidate == 0]
        found = f"its {len(values)} values fit widths {fitting}"
        found += f", and repeat like {likely} columns" if likely else "" if fitting else "; is the file cut short?"
        problem = f"expected {width} columns, but {found}"
        raise DataError(path, problem, kind="point_width", fix="give the right ones as columns=")
    table = values.reshape(-1, width)
    if largest < _LARGEST_COORDINATE:
        return table
    head = np.abs(table[:_SAMPLED_VALUES, :3])
    if (np.isfinite(head) & (head > _LARGEST_COORDINATE)).sum() > head.size / 20:
        problem = "expected little-endian float32, found absurd coordinates"
        raise DataError(path, problem, kind="invalid", fix="is it float64? Save it as .npy")
    return table


def evident_width(data: bytes, assumed: int) -> int | None:
    """The width of a raw file whose values rule out the `assumed` one."""
    return _likely_width(np.frombuffer(data, "<f4", len(data) // 4), assumed)


def _likely_width(values: Array, width: int) -> int | None:
    """Another width, if columns differ clearly at that one and hardly at `width`, where they would be mixed."""
    sample = values[:_SAMPLED_VALUES]
    if len(sample) < max(_FEWEST_VALUES, 20 * width):
        return None
    widths = [*_WIDTHS, width]
    contrasts, variance = column_contrasts(sample, widths)
    own, chance = contrasts[-1], max(max(0.05, 60 / len(sample)) * variance, _ROUNDING)
    if max(contrasts) <= 1.3 * own:
        return None
    # A multiple of the true width can gain from a scanner's own period, so it must gain more.
    rivals = {w: c for w, c in zip(widths, contrasts, strict=True) if c > max(chance, own * (1.3 if w % width else 4))}
    return min((w for w, value in rivals.items() if value > 0.9 * max(rivals.values())), default=None)
