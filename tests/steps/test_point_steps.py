"""Points, their labels, 3D boxes and the camera, under every step."""

import math

import cv2
import numpy as np
import pytest
import torch
from chains import build, step
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PROJECT, noise, one

import streamseg as ss
from streamseg._kernels.points import collides

# In pixels, between these objects' labelled 2D boxes and their labelled 3D boxes, without any LiDAR frame.
LABELS_OWN_ERROR = {"Pedestrian": 9.6, "Truck": 1.0, "Misc": 2.1}
ALL_CLASSES = ("Pedestrian", "Cyclist", "Car", "Truck", "Misc")


def inside(points, box):
    local = (points[:, 0] - box[0] + 1j * (points[:, 1] - box[1])) * np.exp(-1j * float(box[6]))
    height = points[:, 2] - box[2]
    return (abs(local.real) < box[3] / 2) & (abs(local.imag) < box[4] / 2) & (height > 0) & (height < box[5])


def scene(seed=0, count=3):
    """Long boxes at oblique headings. A point's label is its box's, from 1, and its fourth column its own number."""
    rng = np.random.default_rng(seed)
    boxes = [
        (rng.uniform(-1, 1) + 8 * (n - 1), rng.uniform(-6, 6), -1, 5, 2, 1.5, rng.uniform(-3, 3), 1, 2)
        for n in range(count)
    ]
    points = np.column_stack([rng.uniform(-12, 12, (3000, 2)), rng.uniform(-1.5, 1, 3000), np.arange(3000)]).astype(
        np.float32
    )
    labels = sum((label * inside(points, box) for label, box in enumerate(boxes, 1)), np.zeros(3000, int))
    instances = ss.Instances3d(np.reshape(boxes, (-1, 9)), np.arange(1, count + 1))
    return {"points": points, "point_labels": labels, "instances3d": instances}


moves = st.one_of(
    step("random_flip_points", axis=st.sampled_from("xy"), p=st.just(0.8)),
    step("random_rotate_points", radians=st.just((-3, 3))),
    step("random_scale_points", factor=st.just((0.5, 2))),
    step("random_translate_points", std=st.just(2)),
    step("shuffle_points"),
    step("subsample_points", n=st.integers(1, 4000)),
    step("filter_range", point_cloud_range=st.just((-60, -60, -0.5, 60, 60, 9))),
)


@given(st.lists(moves, max_size=6), st.integers(0, 99))
def test_boxes_hold_the_same_points_and_everything_restores(chain, seed):
    fields = scene(seed)
    batch = build(one(**fields).seed(seed), chain).batch(1)[0]
    points, labels, (found,) = batch.points.features.numpy(), batch.points.labels.numpy(), batch.instances3d
    for box, label in zip(found.boxes.numpy(), found.labels.tolist(), strict=True):
        assert np.array_equal(inside(points, box), labels == label)
    expected = np.where(np.isin(np.arange(3000), points[:, 3]), fields["point_labels"], 255)
    assert np.array_equal(batch.restore_points(batch.points.labels)[0], expected)
    assert np.array_equal(batch.original_point_labels[0], fields["point_labels"])
    assert np.allclose(
        batch.restore_boxes3d([found.boxes])[0], fields["instances3d"].boxes[found.labels.numpy() - 1], atol=1e-3
    )
    assert len(points) + batch.dropped["out_of_range"] + batch.dropped["subsampled"] == 3000


def test_worked_flips_and_a_turn():
    pipe = one(points=np.array([[1, 2, 3]]), instances3d=ss.Instances3d([[1, 2, 3, 4, 2, 1, 0.5, 5, 6]], [0]))
    assert pipe.flip_points("y")[0].instances3d.boxes[0] == pytest.approx([1, -2, 3, 4, 2, 1, -0.5, 5, -6])
    assert pipe.flip_points("x")[0].instances3d.boxes[0] == pytest.approx([-1, 2, 3, 4, 2, 1, math.pi - 0.5, -5, 6])
    turned = pipe.rotate_points(math.pi / 2).scale_points(2)[0]
    assert turned.instances3d.boxes[0] == pytest.approx([-4, 2, 6, 8, 4, 2, 0.5 + math.pi / 2, -12, 10])
    assert turned.points[0] == pytest.approx([-4, 2, 6])
    gone = pipe.filter_range((1, 0, 0, 9, 9, 9))[0]
    assert (gone.points.shape, gone.instances3d.boxes.shape) == ((0, 3), (0, 9))
    assert gone.meta.dropped == {"out_of_range": 1, "boxes_out_of_range": 1}


def overlap(a, b):
    rectangles = [
        ((float(box[0]), float(box[1])), (float(box[3]), float(box[4])), math.degrees(box[6])) for box in (a, b)
    ]
    return cv2.rotatedRectangleIntersection(*rectangles)[0] != cv2.INTERSECT_NONE


def test_collisions_equal_opencvs():
    pairs = np.random.default_rng(0).uniform([-3, -3, 0, 1, 0.2, 1, -3], [3, 3, 1, 6, 2, 2, 3], (2000, 2, 7))
    assert [collides(a, b[None]) for a, b in pairs] == [overlap(a, b) for a, b in pairs]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "objects"
    assert ss.build_object_store(ss.sources.samples([ss.Sample(**scene(n)) for n in range(9)]), path) == dict.fromkeys(
        "123", 9
    )
    return path


@settings(max_examples=30)
@given(st.integers(20, 99), st.integers(0, 3), st.lists(moves, max_size=1))
def test_pasted_objects_hit_nothing_and_bring_their_points(store, seed, count, before):
    source = build(one(**scene(seed, count)).seed(seed), before)
    batch = source.paste_objects(store, {"1": 4, "2": 4, "3": 0}).batch(1)[0]
    boxes, classes = batch.instances3d[0].boxes.numpy(), batch.instances3d[0].labels.tolist()
    assert not any(overlap(a, b) for i, a in enumerate(boxes) for b in boxes[:i])
    assert (count or len(boxes) >= 2) and max(classes.count(1), classes.count(2)) <= 4  # noqa: PT018
    for box, label in zip(boxes[count:], classes[count:], strict=True):
        assert set(batch.points.labels[inside(batch.points.features.numpy(), box)].tolist()) == {label}
    restored = batch.restore_points(batch.points.features[:, 3], fill=-1)[0]
    assert torch.equal(restored[restored >= 0], torch.arange(3000.0)[restored >= 0])


def test_a_store_of_format_1_pastes_and_a_damaged_one_is_refused(tmp_path):
    frozen = PROJECT / "tests/fixtures/object_store_v1.npz"
    sample = one(points=np.zeros((1, 3)), instances3d=ss.Instances3d([], [])).paste_objects(frozen, {"2": 1})[0]
    assert (sample.points.tolist(), sample.instances3d.boxes.tolist()) == (
        [[5, 5, 1], [0, 0, 0]],
        [[5, 5, 0, 2, 2, 2, 0]],
    )
    (tmp_path / "cut.npz").write_bytes(frozen.read_bytes()[:-40])
    with pytest.raises(ss.DataError, match=r"cut\.npz"):
        one().paste_objects(tmp_path / "cut.npz", {"2": 1})


def test_perturbed_objects_keep_their_points_and_stay_apart():
    for sample in one(**scene()).repeat(20).perturb_objects(std=3):
        boxes = sample.instances3d.boxes
        assert not any(overlap(a, b) for i, a in enumerate(boxes) for b in boxes[:i])
        assert not np.isclose(boxes[:, 6], scene()["instances3d"].boxes[:, 6]).any()
        for label, box in enumerate(boxes, 1):
            assert np.array_equal(inside(sample.points, box), sample.point_labels == label)


def test_clouds_batch_concatenated_or_padded():
    samples = [ss.Sample(points=np.full((n, 3), n), point_labels=np.full(n, n)) for n in (1, 0, 2)]
    batch = ss.sources.samples(samples).batch(3)[0]
    features, mask, labels = batch.points.padded()
    assert (batch.points.offsets.tolist(), features[..., 0].tolist()) == ([0, 1, 1, 3], [[1, 0], [0, 0], [2, 2]])
    assert labels.tolist() == [[1, 255], [255, 255], [2, 2]]
    assert torch.equal(mask, labels == 255)


def test_a_map_cannot_part_points_from_their_labels():
    sample = ss.Sample(**scene())
    with pytest.raises(ValueError, match="select_points"):
        sample.replace(points=sample.points[:5])
    assert np.array_equal(
        sample.select_points(sample.points[:, 0] > 0).point_labels, sample.point_labels[sample.points[:, 0] > 0]
    )
    with pytest.raises(ValueError, match="before voxelize"):
        one(**scene()).voxelize((1, 1, 1), (0, 0, 0, 1, 1, 1), 1, 1).flip_points()[0]


def pixels(matrix, points):
    projected = np.column_stack([points[:, :3], np.ones(len(points))]) @ np.asarray(matrix, np.float64).T
    return projected[:, :2] / projected[:, 2:]


def test_the_projection_stays_right_when_both_are_augmented():
    camera = [[20, -30, 0, 0], [15, 0, -30, 0], [1, 0, 0, 0]]
    points = np.random.default_rng(0).uniform((-9, -9, -3), (9, 9, 3), (2000, 3))
    source = (
        one(image=noise(30, 40, 3), points=points, lidar_to_image=camera)
        .repeat(10)
        .random_flip_points()
        .random_rotate_points()
    )
    pipe = (
        source.random_flip()
        .random_resize(scale=(1, 3))
        .random_crop(height=25, width=60)
        .rotate(10)
        .filter_camera_view()
    )
    for batch in pipe.random_scale_points().random_translate_points(1).batch(1, stride=32):
        now = pixels(batch.lidar_to_image[0], batch.points.features.numpy())
        restored = batch.restore_keypoints([torch.from_numpy(now)[:, None]])[0][:, 0]
        rows = batch.restore_points(torch.arange(len(now)), fill=-1)[0].numpy()
        assert len(now) > 20
        assert (points[rows >= 0, 0] > 0).all()
        assert np.allclose(restored[rows[rows >= 0]], pixels(camera, points[rows >= 0]), atol=0.01)
        assert not batch.images.mask[0][now[:, 1].astype(int), now[:, 0].astype(int)].any()


@pytest.mark.parametrize("width", [3, 4, 5])
def test_the_camera_keeps_exactly_the_points_of_a_scan_that_it_sees(width):
    turns, rng = np.linspace(0, 9 * math.tau, 9001), np.random.default_rng(0)
    points = rng.uniform(8, 9, (9001, width)).astype(np.float32)
    points[:, :3] *= np.column_stack([np.cos(turns), np.sin(turns), turns / 30 - 1])
    camera = np.array([[20, -30, 0, 1], [15, 0, -30, 2], [1, 0, 0, 0.1]])
    places = pixels(camera, points)
    is_seen = (points[:, 0] > -0.1) & ((places >= 0) & (places < (40, 30))).all(1)
    pipe = one(image=noise(30, 40, 3), points=points, lidar_to_image=camera)
    assert np.array_equal(pipe.filter_camera_view()[0].points, points[is_seen])
    assert np.array_equal(pipe.flip_points().filter_camera_view().flip_points()[0].points, points[is_seen])


def test_kitti_boxes_come_back_as_their_labels_and_project_onto_the_2d_boxes(data, tmp_path):
    source = ss.sources.kitti(data / "kitti", class_names=ALL_CLASSES).decode()
    for batch in source.random_flip_points().random_rotate_points().random_scale_points().batch(2):
        labels, boxes = (
            [one.labels for one in batch.instances3d],
            batch.restore_boxes3d([one.boxes for one in batch.instances3d]),
        )
        ss.interop.to_kitti_results(
            batch, tmp_path, boxes=boxes, labels=labels, scores=list(map(torch.ones_like, labels))
        )
    for path in sorted((data / "kitti/training/label_2").iterdir()):
        truths = [line.split() for line in path.read_text().splitlines() if not line.startswith("DontCare")]
        for truth, ours in zip(truths, map(str.split, (tmp_path / path.name).read_text().splitlines()), strict=True):
            apart = np.abs(np.array(ours[3:15], float) - np.array(truth[3:], float))
            assert (ours[0], len(ours)) == (truth[0], 16)
            assert apart[0] < 0.03
            assert apart[1:5].max() < LABELS_OWN_ERROR.get(truth[0], 0.5)
            assert apart[5:].max() < 1e-3


def test_real_kitti_boxes_hold_their_points_through_a_recipe(data):
    source = ss.sources.kitti(data / "kitti", image=True).decode()
    assert [sample.instances3d.difficulty.tolist() for sample in source] == [[0], [-1, -1], [1]]
    assert [sample.meta.dropped for sample in source] == [{}, {"other_classes": 1}, {"other_classes": 1}]
    moved = (
        source.random_flip().random_flip_points().random_rotate_points((-3, 3)).random_scale_points().shuffle_points()
    )
    for before, after in zip(source, moved, strict=True):
        for old, new, flat in zip(
            before.instances3d.boxes, after.instances3d.boxes, after.instances.boxes, strict=True
        ):
            held = after.points[inside(after.points, new)]
            assert sorted(held[:, 3]) == sorted(before.points[inside(before.points, old), 3]) != []
            seen = pixels(after.lidar_to_image, held)
            assert ((seen > flat[:2] - 3) & (seen < flat[2:] + 3)).all(1).mean() > 0.95


CALIBRATION = (
    "P2: 100 0 50 0 0 100 50 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)


def kitti(folder, label, calibration=CALIBRATION, points=((0, 0, 0, 0),)):
    files = {"velodyne/000007.bin": np.float32(points).tobytes(), "velodyne/000008.bin": b""}
    files |= {
        "calib/000007.txt": calibration.encode(),
        "label_2/000007.txt": label.encode(),
        "../ImageSets/val.txt": b"000007\r\n",
    }
    for name, content in files.items():
        (folder / "training" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "training" / name).write_bytes(content)
    (sample,) = ss.sources.kitti(folder, "val").decode()
    return sample


def test_an_oblique_kitti_box_lies_along_its_heading(tmp_path):
    # rotation_y = 2 points the object along (cos 2, 0, −sin 2) in the camera's frame.
    ahead = (10 - 1.9 * math.sin(2), -1 - 1.9 * math.cos(2), 0, 0)
    mirrored = (ahead[0], -2 - ahead[1], 0, 0)
    sample = kitti(tmp_path, "\ufeffcar 0 0 0 0 0 9 50 1.5 0.5 4 1 1 10 2\r\n", points=(ahead, mirrored))
    assert sample.instances3d.boxes[0] == pytest.approx([10, -1, -1, 4, 0.5, 1.5, 2.7124], abs=1e-4)
    assert inside(sample.points, sample.instances3d.boxes[0]).tolist() == [True, False]


def test_kitti_folds_are_stratified_by_the_label_files_alone(tmp_path):
    root, names = tmp_path / "kitti", ["Cyclist", "Tram", "Car", "Car"] * 3
    for number, name in enumerate(names):
        files = {"velodyne/{}.bin": "\0" * 16, "calib/{}.txt": CALIBRATION}
        for file, text in (files | {"label_2/{}.txt": f"{name} 0 0 0 0 0 9 50 1.5 0.5 4 1 1 10 2"}).items():
            (path := root / "training" / file.format(number)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    ss.pack(ss.sources.kitti(root), tmp_path / "shards")
    for scan in root.glob("training/velodyne/*"):
        scan.write_bytes(b"cut")
    for source in (ss.sources.kitti(root), ss.sources.shards(tmp_path / "shards")):
        for _, held_out in source.folds(3, stratify=True):
            assert sorted(names[int(sample.key)] for sample in held_out) == ["Car", "Car", "Cyclist", "Tram"]


def test_bad_kitti_text_is_named(tmp_path):
    with pytest.raises(ss.DataError, match=r"label_2/000007\.txt: line 1"):
        kitti(tmp_path, "Car 0 0 0")
    with pytest.raises(ss.DataError, match=r"calib/000007\.txt.*P2"):
        kitti(tmp_path, "", CALIBRATION.replace("P2", "P3"))


def test_recipes_on_real_scans_are_the_same_on_every_executor(data, tmp_path):
    source, sweep = ss.sources.kitti(data / "kitti"), ss.sources.point_clouds(data / "nuscenes")
    assert ss.build_object_store(source, tmp_path / "objects.npz") == {"Pedestrian": 1, "Car": 1}
    for pipe, shape in [
        (ss.recipes.pointpillars_train(source, store=tmp_path / "objects.npz"), (1, 496, 432)),
        (ss.recipes.second_train(source, store=tmp_path / "objects.npz"), (40, 1600, 1408)),
        (ss.recipes.centerpoint_train(sweep), (40, 1024, 1024)),
        (ss.recipes.pointpillars_test(source), (1, 496, 432)),
        (ss.recipes.second_test(source), (40, 1600, 1408)),
        (ss.recipes.centerpoint_test(sweep), (40, 1024, 1024)),
    ]:
        batch = pipe.batch(3)[0]
        expected = ss.interop.to_mmdet3d(batch)
        assert batch.voxels.grid_shape == shape
        assert batch.to("meta").voxels.features.is_meta
        assert len(expected["inputs"]["voxels"]["coors"]) > 3000
        for executor in ("threads", "processes"):
            (found,) = pipe.batch(3).map(ss.interop.to_mmdet3d).loader(1, executor=executor)
            torch.testing.assert_close(found["inputs"], expected["inputs"], rtol=0, atol=0)
    assert not expected["inputs"]["points"][0][:, 4].any()


def test_mmdet3ds_dynamic_form_keeps_invalid_rows():
    samples = [
        ss.Sample(points=np.array(rows), point_labels=np.arange(len(rows)))
        for rows in ([[1, 0, 0]], [[9, 0, 0], [0, 1, 0]])
    ]
    result = ss.interop.to_mmdet3d(
        ss.sources.samples(samples).voxelize((1, 1, 1), (0, 0, 0, 2, 2, 1), -1, -1).batch(2)[0]
    )
    assert result["inputs"]["voxels"]["coors"].tolist() == [[0, 0, 0, 1], [1, -1, -1, -1], [1, 0, 1, 0]]
    assert result["data_samples"][1]["gt_pts_seg"]["pts_semantic_mask"].tolist() == [0, 1]
