"""What the tests of translated transforms share: a scene, and how two sets of results are compared."""

import re

import cv2
import numpy as np
from support import PROJECT, noise, one

import streamseg as ss

HEIGHT, WIDTH, DRAWS = 45, 62, 120
LABELS = noise(3, 4, high=9).repeat(15, 0).repeat(16, 1)[:, :WIDTH].copy()
_ROWS, _COLUMNS = np.indices((HEIGHT, WIDTH))
_BLOTS = cv2.resize(noise(6, 8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC) * 0.6 + 50
SMOOTH = np.dstack([20 + _COLUMNS * 3.5, 30 + _ROWS * 4, _BLOTS]).astype(np.uint8)
"""Red and green tell where a pixel came from."""
GRAINY = SMOOTH + noise(HEIGHT, WIDTH, 3, high=16)
BOXES = np.array([(4, 5, 30, 25), (35, 20, 58, 41), (20, 34, 26, 43), (50, 3, 53, 6)], np.float32)


def scene(image=SMOOTH, **fields):
    return one(image=image, semantic=LABELS, **fields)


def objects():
    return one(image=SMOOTH, instances=ss.Instances(BOXES, [0, 1, 2, 3]))


def kinds(pipe):
    """The names of the steps in a pipe's repr."""
    return set(re.findall(r"\b([a-z_]+)\(", repr(pipe).partition("\n")[2] or repr(pipe).partition("samples")[2]))


def assert_twins(sample, image, labels, levels, rim=0):
    """Labels must be equal, and pixels within `levels`, away from edges, where the libraries blend in their fill."""
    assert (sample.image.shape, sample.image.dtype) == (image.shape, image.dtype)
    square = np.ones((3, 3), np.uint8)
    is_flat = cv2.erode(labels, square) == cv2.dilate(labels, square)
    is_inner = cv2.dilate(labels, square, borderValue=255 * (rim > 0), iterations=max(rim, 1)) < 255
    assert min(is_flat.mean(), is_inner.mean()) > 0.1
    assert np.array_equal(sample.semantic[is_flat], labels[is_flat])
    assert np.abs(sample.image.astype(float) - image)[is_inner].max() <= levels


def traits(image, labels):
    """Numbers that tell one result from another, each scaled so that rounding moves it by about 1."""
    (height, width), is_real = labels.shape, labels != 255
    is_inner = cv2.erode(is_real.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=0) > 0
    values = image.astype(np.float32) * is_inner[..., None]
    probes = values[height // 4 :: height // 2 + 1, width // 4 :: width // 2 + 1][[0, 0, -1, -1], [0, -1, 0, -1]]
    slopes = [np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1)]
    mean, deviation = cv2.meanStdDev(values)
    grey = np.abs(values[..., 0] - values[..., 1]).mean()
    return [
        height,
        width,
        100 * is_real.mean(),
        10 * labels[is_real].mean(),
        grey,
        *slopes,
        *mean.flat,
        *deviation.flat,
        *probes.flat,
    ]


def assert_same_distribution(ours, theirs, slack=1.5):
    """Each column by Kolmogorov and Smirnov, and by its mean. Values within `slack` count as equal."""
    ours, theirs = np.sort(np.array(ours, float), 0), np.sort(np.array(theirs, float), 0)
    count = len(ours)
    for first, second in ((ours, theirs), (theirs, ours)):
        lead = round(2.3 * (2 * count) ** 0.5)
        assert (first[:-lead] <= second[lead:] + slack).all()
    error = np.sqrt((ours.var(0) + theirs.var(0)) / count)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) <= 4.5 * error + slack).all()


def documented(heading):
    """From the manual's table under `heading`: for each transform, the steps that it may become."""
    section = (PROJECT / "docs/translating.md").read_text().split(f"\n### {heading}\n")[1].split("\n#")[0]
    rows = [
        [re.findall(r"`(\w+)`", cell) for cell in line.split("|")[1:3]]
        for line in section.splitlines()
        if line[:3] == "| `"
    ]
    return {name: set(steps) for names, steps in rows for name in names}
