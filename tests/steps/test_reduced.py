"""`decode(reduced=True)` changes a photo's pixels slightly, and nothing else."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import noise, save

import streamseg as ss
from streamseg._formats.jpeg_file import JpegFile

HEIGHT, WIDTH = 403, 605


def waves(height=HEIGHT, width=WIDTH):
    """Smooth, but so steep that a shift of one full pixel changes values by 4 on average."""
    y, x = np.indices((height, width))
    return np.dstack([128 + 100 * np.sin(phase / 16) for phase in (x, y, (x + y) / 2)]).astype(np.uint8)


def write(root, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in "ab":
        save(root / f"images/{name}.jpg", waves(), exif=exif, **{"quality": 95} | options)
        save(root / f"labels/{name}.png", noise(*(HEIGHT, WIDTH)[:: -1 if orientation > 4 else 1], high=3))
    return ss.sources.segmentation(root / "images", root / "labels")


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    return {orientation: write(tmp_path_factory.mktemp("photos"), orientation) for orientation in range(1, 9)}


@pytest.fixture
def reductions(monkeypatch):
    asked, pixels = [], JpegFile.pixels
    monkeypatch.setattr(JpegFile, "pixels", lambda file, reduction: asked.append(reduction) or pixels(file, reduction))
    return asked


def distance(one, other):
    return np.abs(one.astype(int) - other).mean()


@pytest.mark.parametrize("reduction", [2, 4, 8])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{"subsampling": kind} for kind in (0, 1, 2)] + [{"progressive": True}])
def test_reduced_pixels_are_the_means_of_squares(tmp_path, options, mode, reduction):
    path = save(
        tmp_path / "a.jpg", Image.fromarray(waves() // 2 + noise(HEIGHT, WIDTH, 1) // 2).convert(mode), **options
    )
    ours = JpegFile.opened(path.read_bytes(), "a.jpg", 10**6, True).pixels(reduction)
    assert distance(ours, Image.open(path).convert("RGB").reduce(reduction)) < 1.3


@settings(max_examples=80, deadline=None)
@given(st.integers(1, 8), st.integers(0, 10**6))
def test_any_crops_and_flips_stay_in_their_place(turned, orientation, seed):
    rng = np.random.default_rng(seed)
    top, left, inner = rng.integers(0, 30, 3).tolist()
    height, width = (rng.integers(40, 46, 2) * 8 - rng.integers(0, 2) * rng.integers(0, 8, 2)).tolist()
    flips, size = rng.choice(["horizontal", "vertical"], 2), int(rng.choice([36, 70, 150]))

    def chain(reduced):
        pipe = turned[orientation].decode(reduced=reduced).flip(str(flips[0]))
        pipe = pipe.crop(top=top, left=left, height=370, width=370).flip(str(flips[1]))
        return pipe.crop(top=inner // 4, left=inner // 3, height=height, width=width).resize(
            height=size, width=size + 3
        )[0]

    ours, full = chain(True), chain(False)
    assert distance(ours.image, full.image) < 2
    assert np.array_equal(ours.semantic, full.semantic)
    assert repr(ours.meta) == repr(full.meta)


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (lambda pipe: pipe.resize(height=50, width=75), {8}),
        (lambda pipe: pipe.resize(height=51, width=75), {4}),
        (lambda pipe: pipe.resize(height=50, width=302), {2}),
        (lambda pipe: pipe.resize(height=202, width=75), {1}),
        (lambda pipe: pipe.crop(top=8, left=16, height=200, width=200).resize(height=50, width=50), {4}),
        (lambda pipe: pipe.crop(top=8, left=16, height=99, width=200).resize(height=50, width=50), {1}),
        (lambda pipe: pipe.crop(top=8, left=16, height=99, width=200).flip(), {1}),
        (lambda pipe: pipe.pad(height=700, width=700).resize(short=50), {1}),
        (lambda pipe: pipe.map(lambda s: s.warp([[0.2, 0.1, 0], [-0.1, 0.2, 9]], height=60, width=99)), {4}),
        (lambda pipe: pipe.views(lambda p: p.resize(short=40), lambda p: p.resize(short=200)), {8, 2}),
    ],
)
def test_the_scale_is_the_lowest_that_the_chain_needs(turned, reductions, chain, expected):
    ours, full = (chain(turned[1].decode(reduced=reduced))[0] for reduced in (True, False))
    for one, other in zip(ours.views or [ours], full.views or [full], strict=True):
        assert distance(one.image, other.image) <= (0 if expected == {1} else 3)
        assert np.array_equal(one.semantic, other.semantic)
    assert set(reductions) == expected


def test_caches_shards_pickles_and_looking_change_nothing(turned, tmp_path):
    decoded = turned[6].decode(reduced=True).flip().crop(top=3, left=5, height=500, width=390)
    cached = decoded.cache(tmp_path / "cache")
    ss.pack(turned[6], tmp_path / "shards")
    packed = ss.sources.shards(tmp_path / "shards").decode(reduced=True)
    ways = [cached, cached, packed.flip().crop(top=3, left=5, height=500, width=390)]
    ways += [decoded.map(lambda s: pickle.loads(pickle.dumps(s))), decoded.map(lambda s: (s.image, s)[1])]
    for short in (40, 90, 300):
        expected = decoded.resize(short=short)[0].image
        assert all(np.array_equal(way.resize(short=short)[0].image, expected) for way in ways)


def test_a_cache_tells_reduced_from_full(turned, tmp_path):
    pipes = [turned[1].decode(reduced=reduced).resize(short=40) for reduced in (True, False)]
    assert not np.array_equal(pipes[0][0].image, pipes[1][0].image)
    assert all(np.array_equal(pipe.cache(tmp_path)[0].image, pipe[0].image) for pipe in pipes * 2)


@pytest.mark.parametrize("side", [40, 400])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_damaged_photo_is_replaced(tmp_path, progressive, side):
    source = write(tmp_path, progressive=progressive)
    (path := tmp_path / "images/b.jpg").write_bytes(path.read_bytes()[:9000] + b"\xff\xd9")
    pipe = source.decode(reduced=True).resize(height=side, width=side)
    with pytest.raises(ss.DataError, match=r"b\.jpg.*damaged"):
        pipe.batch(2)[0]
    with pytest.warns(ss.DataWarning), pipe.replace_errors(1).batch(2).loader(0) as loader:
        assert [list(batch.keys) for batch in loader] == [["a", "a"]]


def test_photos_share_a_batch_with_other_formats_in_any_worker(tmp_path):
    save(tmp_path / "a.jpg", waves())
    save(tmp_path / "b.png", waves())
    source = ss.sources.images(tmp_path)
    assert torch.equal(*(source.decode(reduced=on).batch(2)[0].images.tensors for on in (True, False)))
    pipe = source.decode(reduced=True).random_resized_crop(height=32, width=32).batch(2)
    with pipe.loader(0) as alone, pipe.loader(2, executor="processes") as shared:
        assert torch.equal(next(iter(alone)).images.tensors, next(iter(shared)).images.tensors)
