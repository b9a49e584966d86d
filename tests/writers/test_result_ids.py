"""Results name the right image and the right class, also on joined pipes and after a user's map."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.cocoeval import COCOeval
from support import coco_files, noise, save

import streamseg as ss

IDS = noise(12, 16, high=4)


def coco(folder, ids, boxes):
    """One image, whose id is 5, with a cat and a dog. `ids` are those two categories'."""
    coco_files(folder, *({"category_id": n, "bbox": box} for n, box in zip(ids, boxes, strict=True)), categories=ids)
    document = json.loads((folder / "a.json").read_text())
    document["categories"] = [{"id": n, "name": name} for n, name in zip(ids, ("cat", "dog"), strict=True)]
    (folder / "a.json").write_text(json.dumps(document))
    return ss.sources.coco(folder, folder / "a.json", contiguous_ids=True)


@pytest.fixture
def one(tmp_path):
    return coco(tmp_path / "one", (1, 2), ([1, 1, 8, 8], [20, 20, 9, 9]))


@pytest.fixture
def joined(one, tmp_path):
    return ss.concat([one, coco(tmp_path / "two", (2, 7), ([50, 50, 8, 8], [70, 70, 9, 9]))])


def results(pipe, **options):
    (batch,) = pipe.decode().batch(2)
    given = {name: [getattr(own, name) for own in batch.instances] for name in ("labels", "boxes")}
    return ss.interop.to_coco_results(batch, scores=torch.ones(len(batch), 2), **given, **options)


def written(pipe, path, **options):
    with ss.writers.Coco(pipe := pipe.decode().batch(2), path, overwrite=True, **options) as writer:
        writer.add(pipe[0], pipe[0].instances)
    document = json.loads(path.read_text())
    names = {category["id"]: category["name"] for category in document["categories"]}
    return [(row["category_id"], names[row["category_id"]]) for row in document["annotations"]]


@pytest.mark.parametrize("is_packed", [False, True])
def test_joined_sets_that_repeat_their_ids_are_scored_image_by_image(joined, tmp_path, is_packed):
    pipe = ss.sources.shards(ss.pack(joined, tmp_path / "shards")) if is_packed else joined
    keys, found = [sample.key for sample in joined], results(pipe)
    assert [(row["image_id"], row["category_id"]) for row in found] == [(key, n) for key in keys for n in (0, 1)]
    truth = ss.interop.to_coco_truth(pipe)
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)
    assert written(pipe, tmp_path / "out.json") == [(0, "cat"), (1, "dog")] * 2
    batch = pipe.decode().batch(2)[0]
    assert [target["image_id"] for target in ss.interop.to_torchvision(batch, label_offset=1)[1]] == keys
    assert [int(target["image_id"]) for target in ss.interop.to_detr(batch)[1]] == [-1, -1]
    assert ss.interop.to_paddle(batch)["im_id"].tolist() == [[-1], [-1]]


def test_joined_sets_keep_the_category_ids_that_they_share_and_tiles_name_their_image(one):
    assert [row["category_id"] for row in results(ss.concat([one, one]))] == [1, 2, 1, 2]
    tiles = ss.concat([one]).decode().tiles(height=50, width=100).batch(2)[0]
    targets = ss.interop.to_torchvision(tiles, label_offset=1)[1]
    assert [target["image_id"] for target in targets] == [f"0/{one[0].key}"] * 2


def test_sets_that_are_packed_apart_and_read_together_go_by_their_keys(one, tmp_path):
    first, second = (ss.pack(one.map(lambda s, key=key: s.replace(key=key)), tmp_path / key) for key in "ab")
    assert [row["image_id"] for row in results(ss.sources.shards(first + second))] == [*"aabb"]
    assert [row["image_id"] for row in results(ss.sources.shards(first))] == [5, 5]


@pytest.mark.parametrize("keys", ["ab", "aa"])
def test_compressed_packs_that_are_read_together_name_their_images_as_plain_ones_do(one, tmp_path, keys):
    packs = [ss.pack(one.map(lambda s, k=key: s.replace(key=k)), tmp_path / f"{n}")[0] for n, key in enumerate(keys)]
    plain = results(ss.sources.shards(packs))
    for shard in map(Path, packs):
        shard.with_suffix(".tar.gz").write_bytes(gzip.compress(shard.read_bytes()))
    streamed = results(ss.sources.shards([f"{shard}.gz" for shard in packs]))
    assert [row["image_id"].replace(".gz", "") for row in streamed] == [row["image_id"] for row in plain]
    assert len({row["image_id"] for row in streamed}) == 2
    assert [row["image_id"] for row in results(ss.sources.shards(f"{packs[0]}.gz"))] == [5, 5]


@pytest.mark.parametrize("is_batched", [False, True])
def test_classes_that_only_change_places_are_noticed_in_a_sample_and_in_a_batch(one, is_batched):
    def written_ids(change, **options):
        if is_batched:
            (batch,) = one.decode().batch(1).map(lambda b: b.replace(instances=list(map(change, b.instances))))
        else:
            (batch,) = one.decode().map(lambda s: s.replace(instances=change(s.instances))).batch(1)
        rows = ss.interop.to_coco_results(batch, labels=[batch.instances[0].labels], scores=torch.ones(1, 2), **options)
        return [row["category_id"] for row in rows]

    def swapped(objects):
        return objects.replace(labels=1 - objects.labels)

    with pytest.raises(ValueError, match="stored_ids=False"):
        written_ids(swapped)
    assert written_ids(swapped, stored_ids=False) == [1, 0]
    assert written_ids(lambda objects: objects[[1, 0]]) == [2, 1]
    assert written_ids(lambda objects: objects.replace(boxes=objects.boxes + 1)) == [1, 2]


def test_mmdetection_gets_the_keys_of_joined_sets(joined):
    pytest.importorskip("mmengine")
    batch = joined.decode().batch(2)[0]
    assert [sample.img_id for sample in ss.interop.to_mmdet(batch)["data_samples"]] == batch.keys


def test_objects_that_a_map_renumbers_are_not_taken_for_the_sources_classes(one, tmp_path):
    def without_cats(sample):
        return sample.replace(instances=sample.instances[[1, 1]].replace(labels=[0, 0]))

    dogs = one.decode().map(lambda sample: sample.select_objects([1])).map(lambda s: s.select_objects([0, 0]))
    mapped, path = dogs.map(without_cats), tmp_path / "out.json"
    for make in (results, ss.interop.to_coco_truth, lambda pipe: written(pipe, path)):
        with pytest.raises(ValueError, match="stored_ids=False"):
            make(mapped)
    assert [row["category_id"] for row in results(mapped, stored_ids=False)] == [0, 0]
    assert written(mapped, path, stored_ids=False) == [(0, "0")] * 2
    assert list(ss.interop.to_coco_truth(mapped, stored_ids=False).cats) == [0]
    assert [row["category_id"] for row in results(dogs.map(lambda s: s.replace(instances=s.instances)))] == [2, 2]
    assert written(dogs, path, stored_ids=True) == [(2, "dog")] * 2
    assert written(one, path, stored_ids=False) == [(0, "cat"), (1, "dog")]


@pytest.fixture
def reduced(tmp_path):
    save(tmp_path / "images/a.jpg", noise(12, 16, 3)), save(tmp_path / "labels/a.png", IDS)
    return ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", num_classes=3, reduce_zero_label=True)


def label_map(pipe, folder, **options):
    with ss.writers.LabelMaps(pipe, folder, overwrite=True, **options) as writer:
        (whole,) = [whole for batch in pipe for whole in writer.add(batch, batch.semantic)]
    return np.array(Image.open(folder / f"{whole.key}.png"))


@pytest.mark.parametrize(
    "steps",
    [
        lambda p: p.map(lambda s: s).batch(1),
        lambda p: p.map(lambda s: s).tiles(height=8, width=8).batch(4),
        lambda p: p.maybe(lambda branch: branch.random_map(lambda s, rng: s)).batch(1),
        lambda p: ss.concat([p.map(lambda s: s)], class_names=["a", "b", "c"]).batch(1),
        lambda p: p.through(iter).batch(1),
        lambda p: p.batch(1).through(iter),
        lambda p: p.batch(1).map(lambda batch: batch),
    ],
)
def test_label_maps_need_stored_ids_wherever_a_users_function_stands(reduced, tmp_path, steps):
    pipe = steps(reduced.decode())
    with pytest.raises(ValueError, match="stored_ids=True"):
        ss.writers.LabelMaps(pipe, tmp_path / "out")
    assert np.array_equal(label_map(pipe, tmp_path / "out", stored_ids=True), IDS)
    assert np.array_equal(label_map(pipe, tmp_path / "out", stored_ids=False), IDS - 1)


def test_filters_named_joins_and_mmsegmentations_configs_keep_the_stored_ids(reduced, tmp_path):
    loading = [{"type": "LoadImageFromFile"}, {"type": "LoadAnnotations"}]
    folders = {"img_path": str(tmp_path / "images"), "seg_map_path": str(tmp_path / "labels")}
    for pipe in (
        reduced.decode().filter(bool),
        ss.concat([reduced], class_names=["a", "b", "c"]).decode(),
        ss.interop.from_mmseg({"type": "ADE20KDataset", "data_prefix": folders, "pipeline": loading}),
    ):
        assert np.array_equal(label_map(pipe.batch(1), tmp_path / "out"), IDS)


def test_a_maps_own_numbers_may_go_past_the_sources_classes(reduced, one, tmp_path):
    more = reduced.decode().map(lambda sample: sample.replace(semantic=IDS + 7)).batch(1)
    assert np.array_equal(label_map(more, tmp_path / "out", stored_ids=False), IDS + 7)
    others = one.decode().map(lambda sample: sample.replace(instances=sample.instances.replace(labels=[8, 9])))
    assert written(others, tmp_path / "out.json", stored_ids=False) == [(8, "8"), (9, "9")]
