"""Steps that are seldom written together still keep each label with its pixels, its points and its views."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest
import tifffile
import torch
from support import coco_files, noise

import streamseg as ss
from streamseg._steps.fingerprint import fingerprint


def pipe_of(*samples):
    return ss.sources.samples(list(samples))


def rendered(sample):
    return sample.rendered()


@pytest.mark.parametrize("border", ["reflect", "symmetric"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_reflection_is_not_taken_for_the_pixel_that_another_view_shows_there(border, order):
    sample = ss.Sample(image=noise(16, 16, 3), semantic=np.arange(256).reshape(16, 16), ignore_index=-1)

    def reflected(view):
        return view.crop(top=4, left=4, height=8, width=8).pad_sides(top=2, left=3, right=1, border=border)

    views = pipe_of(sample).views(reflected, lambda view: view.flip()).batch(1)[0].views
    source, target = (views[number] for number in order)
    warped, is_valid = source.warp_dense(source.semantic, target)
    assert torch.equal(warped[is_valid], target.semantic[is_valid])
    assert is_valid.sum() == 64


def test_contrast_counts_accepted_padding_as_a_part_of_the_image():
    padded = pipe_of(ss.Sample(image=noise(8, 8, 3))).pad(height=16, width=16, fill=10).accept_padding()
    found, plain = (
        pipe.enhance_colors(contrast=0.3).invert()[0].image
        for pipe in (padded, pipe_of(ss.Sample(image=padded[0].image)))
    )
    assert np.abs(found.astype(int) - plain).max() <= 1


@pytest.mark.parametrize(
    "mixed",
    [
        lambda p: p.mosaic(height=24, width=24),
        lambda p: p.cutmix(),
        lambda p: p.mixup(32),
        lambda p: p.mixup(32).flip(),
    ],
)
def test_nodata_counts_for_nothing_after_samples_are_combined(mixed, tmp_path):
    for number in range(4):
        heights = 100 + noise(12, 12 + number).astype(np.float32)
        heights[number : number + 5] = -9999
        tifffile.imwrite(tmp_path / f"{number}.tif", heights, extratags=[(42113, "s", 0, "-9999", True)])
    pipe = mixed(ss.sources.images(tmp_path).decode())
    for before, after in zip(pipe, pipe.percentile_window(0, 100), strict=True):
        values = before.image[..., 0]
        real = values[has_data := values > 0]
        assert np.allclose(after.image[..., 0], has_data * (values - real.min()) / np.ptp(real), atol=1e-5)


def test_cached_views_have_the_index_of_their_sample(tmp_path):
    first, second = (ss.Sample(key, image=noise(4, 4, 3)) for key in "ab")
    for samples in ([second], [first, second]):
        batch = pipe_of(*samples).rotation_views().cache(tmp_path).batch(2)[0]
        assert batch.views[1].indices.tolist() == batch.indices.tolist() == list(range(len(samples)))


def test_a_new_label_reaches_the_views_that_had_the_old_one():
    def own_label(view):
        return view.map(lambda sample: sample.replace(label=9))

    views = pipe_of(ss.Sample(image=noise(4, 4, 3), label=3)).views(lambda view: view.flip(), own_label)
    batch = views.map(lambda sample: sample.replace(label=0)).batch(1)[0]
    assert [one.labels.item() for one in (batch, *batch.views)] == [0, 0, 9]


def test_points_are_not_chosen_behind_the_views():
    sample = pipe_of(ss.Sample(points=np.eye(3))).grid_views(5.0)[0]
    with pytest.raises(ValueError, match="views would not"):
        sample.select_points([0])


def test_a_map_may_resize_an_image_that_has_targets():
    sample = ss.Sample(image=noise(4, 4, 3), extras={"tags": ss.Targets([0, 1], are_classes=True)})
    assert sample.replace(image=noise(8, 8, 3)).extras["tags"].array.tolist() == [0, 1]


def test_boxes_among_the_extras_are_not_left_behind():
    flat, solid = ss.Instances([[0, 0, 2, 2]], [0]), ss.Instances3d([[1, 1, 1, 1, 1, 1, 0]], [0])
    sample = ss.Sample(image=noise(4, 4, 3), points=np.eye(3))
    for boxes, moving, other in ((flat, "flip", "flip_points"), (solid, "flip_points", "flip")):
        with pytest.raises(ValueError, match=r"extras\['proposals'\] holds boxes"):
            getattr(pipe_of(sample.with_extras(proposals=boxes)), moving)()[0]
        assert getattr(pipe_of(sample.with_extras(proposals=boxes)), other)()[0].extras["proposals"] is boxes
        assert getattr(pipe_of(sample.with_extras(proposals=[boxes])), moving)()[0].extras["proposals"][0] is boxes


def test_columns_turn_as_normals_only_once_they_are_named_so():
    points = np.float32([[1, 2, 3, 1, 0, 0]])
    turned = pipe_of(ss.Sample(points=points)).rotate_points(np.pi / 2)
    names = dict(zip(turned[0].columns[3:], ("nx", "ny", "nz"), strict=True))
    for pipe in (turned, turned.map(rendered)):
        assert np.allclose(pipe.rename_columns(names).flip_points("x")[0].points, [[2, 1, 3, -1, 0, 0]], atol=1e-6)


def test_a_cache_tells_apart_tables_of_classes_that_differ_beyond_their_items():
    def table(other):
        class Table(dict):
            def __missing__(self, key):
                return other

        return Table({1: 0})

    def pair(other):
        class Pair(NamedTuple):
            old: int

            def new(self):
                return other

        return Pair(1)

    for make in (table, pair, lambda other: defaultdict(lambda: other, {1: 0})):
        assert fingerprint(make(255)) == fingerprint(make(255)) != fingerprint(make(0))


def test_tiles_can_be_planned_after_a_crop_that_goes_by_objects(tmp_path):
    coco_files(tmp_path, {"category_id": 1, "bbox": [1, 1, 8, 8]})
    cut = ss.sources.coco(tmp_path, tmp_path / "a.json").decode().crop_objects(top=0, left=0, height=20, width=40)
    assert [len(tile.instances) for tile in cut.tiles(height=20, width=20)] == [1, 0]
