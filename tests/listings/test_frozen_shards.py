"""Shards of version 2 open whole.

Each folder of the fixture was packed from the source of its name, and never changes. So if one of the generated sets
has to change, keep its present form here.
"""

import numpy as np
import pytest
from kinds import every_kind
from stored import FIXTURES, classes_of, everything
from support import noise, save
from text_sets import SCENES, TEXT_SETS

import streamseg as ss
from streamseg._lazy import import_all
from streamseg._structures.decoder import DECODERS

S, FROZEN = ss.sources, FIXTURES / "shards_v2"
IDS = np.uint8([[0, 1, 2], [2, 2, 0]])


def tiny(name):
    def source(folder):
        if name in SCENES:
            pytest.importorskip("rasterio")
        TEXT_SETS[name].write(folder)
        return TEXT_SETS[name].source(folder)

    return source


def folders(files, **options):
    def source(folder):
        for name, pixels in files.items():
            save(folder / name, pixels)
        return S.segmentation(folder / "images", folder / "labels", **options)

    return source


def room(folder):
    (folder / "train/scene0000_00").mkdir(parents=True)
    arrays = {"coord": np.eye(3, dtype=np.float32), "color": IDS[[0, 1, 1]], "segment20": np.int64([-1, 19, 3])}
    for name, values in arrays.items():
        np.save(folder / f"train/scene0000_00/{name}.npy", values)
    return S.rooms(folder)


def slices(folder):
    pytest.importorskip("nibabel")
    from volumes import scans

    return S.slices(*scans(folder, 2, (3, 4, 2)), num_classes=4)


SOURCES = {
    "fields": lambda _: S.samples([every_kind()]).map(lambda one: one.replace(patch_mask=IDS > 1)),
    "label_map": folders({"images/a.png": noise(2, 3, 3), "labels/a.png": IDS}, num_classes=3),
    "class_masks": folders({"images/a.png": IDS, "labels/a_car.png": IDS == 1}, class_masks={"*_car.png": 1}),
    "bands": folders(
        {"images/a_r.png": IDS, "images/a_g.png": 2 * IDS, "labels/a.png": IDS}, band_files=["*_r.png", "*_g.png"]
    ),
    "room": room,
    "slices": slices,
    **{name: tiny(name) for name in ("labelme", "run_lengths", "coco", "dota", "geojson", "kitti_objects")},
    **{name: tiny(name) for name in ("cloud_ply", "nuscenes_sample")},
}


def contents(pipe):
    def plain(value):
        if isinstance(value, ss.Field):
            return {name: plain(item) for name, item in value.to_arrays().items()}
        return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value

    fields = [{name: plain(field) for name, field in one.each_field()} for one in pipe.decode()]
    return (
        [
            one
            | {
                "index": None,
                "extras": {name: value for name, value in one["extras"].items() if not isinstance(value, ss.Field)},
            }
            for one in everything(pipe)
        ],
        fields,
        classes_of(pipe),
    )


@pytest.mark.parametrize("name", SOURCES)
def test_they_give_what_their_source_gives(name, tmp_path):
    source, shards = SOURCES[name](tmp_path), S.shards(FROZEN / name)
    assert len(shards) == len(source) > 0
    assert contents(shards) == contents(source)


def test_they_keep_the_groups_of_their_source():
    volumes = [{one.extras["volume"] for one in held_out} for _, held_out in S.shards(FROZEN / "slices").folds(2)]
    assert sorted(map(list, volumes)) == [["case0"], ["case1"]]


def test_every_decoder_is_among_them():
    import_all("streamseg._decoders")
    kinds = [kind for kind in DECODERS._classes.values() if kind.__module__.startswith("streamseg.")]
    ours = {kind.stored_as for kind in kinds}
    assert ours == {one.decoder.inner.stored_as for name in SOURCES for one in S.shards(FROZEN / name)}
