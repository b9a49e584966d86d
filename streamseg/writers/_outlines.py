"""Polygons from masks, for formats that take no bitmaps."""

import numpy as np

from streamseg._typing import Array


def outlines(mask: Array) -> list[Array]:
    """A ring, (M, 2) of x, y, for each part of an (H, W) uint8 mask. pycocotools fills them to exactly that mask."""
    import cv2  # slow to import, and it changes the environment

    left, top, width, height = cv2.boundingRect(mask)
    if width == 0:
        return []
    # Contours run through pixel centres. At twice the size, each centre lies beside one of the pixel's corners.
    doubled = mask[top : top + height, left : left + width].repeat(2, 0).repeat(2, 1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 1) // 2 + (left, top) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    parts = {number: [rings[number]] for number, parent in enumerate(parents) if parent < 0}
    for hole, parent in zip(rings, parents, strict=True):
        if parent >= 0:  # parts are united, so a hole must join its own ring, by a path there and back
            start = rings[parent][:1]
            parts[parent] += [start, hole, hole[:1], start]
    return [np.concatenate(pieces) for pieces in parts.values()]
