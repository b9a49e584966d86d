"""Point files that are a plain table of float32."""

import numpy as np

from streamseg._errors import DataError
from streamseg._typing import Array

_WIDTHS = range(3, 13)
_SAMPLED_VALUES = 4096
_FEWEST_VALUES = 240
_LARGEST_COORDINATE = 1e8


def read_binary(data: bytes, path: str, width: int) -> Array:
    """(N, width) float32. The file does not state its width, so its size and its values are both tested."""
    if len(data) % 4:
        problem = f"expected float32 values, found {len(data)} bytes"
        raise DataError(path, problem, kind="unreadable", fix="is the file cut short? Replace it")
    values = np.frombuffer(data, "<f4")
    fitting = [candidate for candidate in _WIDTHS if len(values) % candidate == 0]
    likely = _likely_width(values, width)
    if likely is not None or len(values) % width:
        found = f"its {len(values)} values fit widths {fitting}"
        found += f", and repeat like {likely} columns" if likely else "" if fitting else "; is the file cut short?"
        problem = f"expected {width} columns, but {found}"
        raise DataError(path, problem, kind="point_width", fix="give the right ones as columns=")
    table = values.reshape(-1, width)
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
    squashed = np.arcsinh(10 * np.where(np.isfinite(sample), sample, 0).astype(np.float64))
    both = np.stack([squashed, np.abs(squashed)])
    columns = {w: np.arange(len(sample)) % w for w in {*_WIDTHS, width}}
    contrast = {w: sum((np.bincount(of, v) / np.bincount(of)).var() for v in both) for w, of in columns.items()}
    chance = max(0.05, 60 / len(sample)) * both.var(1).sum()
    # A multiple of the true width can gain from a scanner's own period, so it must gain more.
    rivals = {w: c for w, c in contrast.items() if c > max(chance, contrast[width] * (1.3 if w % width else 4))}
    return min((w for w, value in rivals.items() if value > 0.9 * max(rivals.values())), default=None)
