"""Words for the values that a picture has stretched or left out."""

import numpy as np

from streamseg._typing import Array


def described(image: Array, padding: Array, is_exact: bool) -> list[str]:
    """Of (H, W, C): its type and range, without `padding`, (H, W); and which bands are shown, if not all."""
    values = image[~padding] if padding.any() else image
    lacking = int(values.size - np.isfinite(values).sum()) if values.dtype.kind == "f" else 0
    values = values[np.isfinite(values)] if lacking else values
    facts = [str(image.dtype)]
    if values.size:
        low, high = (f"{end:.5g}" if values.dtype.kind == "f" else str(end) for end in (values.min(), values.max()))
        facts[0] += f" {'about ' * (not is_exact)}{low} to {high}"
    if (bands := image.shape[2]) not in (1, 3):
        facts.append(f"{'band 0' if bands == 2 else 'bands 0-2'} of {bands}")
    return facts + ["has NaN or infinity"] * bool(lacking)
