"""nuScenes' tables, against a plain slow reading of them. tests/interop/test_lidar_peers.py has the devkit."""

import copy
import json
import shutil
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from nuscenes_set import CATEGORIES, make_tables, write_nuscenes, write_tables
from scipy.spatial.transform import Rotation
from support import PROJECT
from text_sets import TEXT_SETS

import streamseg as ss
from streamseg._formats import linked_tables
from streamseg.sources._nuscenes_splits import official_scenes

pytestmark = pytest.mark.filterwarnings("ignore:.*of the split:streamseg.DataWarning")

TABLES = make_tables(frames=6)
ROWS = {name: {row["token"]: row for row in rows} for name, rows in TABLES.items()}
EVERYTHING = {"lidarseg": True, "boxes": True, "sweeps": 6, "cameras": "all"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_nuscenes(folder := tmp_path_factory.mktemp("nuscenes"), TABLES)
    return folder


def matrix_of(row):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(np.roll(row["rotation"], -1)).as_matrix(), row["translation"]
    return matrix


def to_world(capture):
    calibration = ROWS["calibrated_sensor"][capture["calibrated_sensor_token"]]
    return matrix_of(ROWS["ego_pose"][capture["ego_pose_token"]]) @ matrix_of(calibration)


def key_frame(token, channel="LIDAR_TOP"):
    rows = (row for row in TABLES["sample_data"] if row["sample_token"] == token and row["is_key_frame"])
    return next(row for row in rows if channel in row["filename"])


def scan_of(root, capture):
    return np.fromfile(root / capture["filename"], np.float32).reshape(-1, 5)


def moved(matrix, xyz):
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]


def held(sample):
    arrays = {"points": sample.points, "labels": sample.point_labels}
    arrays |= {name: getattr(sample.instances3d, name) for name in sample.instances3d.fields}
    arrays |= {name: getattr(value, "array", value) for name, value in sample.extras.items()}
    return {name: np.asarray(value).tolist() for name, value in arrays.items()} | {"id": sample.meta.image_id}


@pytest.mark.parametrize("drop_close", ["sweeps", "all", "none"])
@pytest.mark.parametrize("pads", [False, True])
def test_sweeps_lie_in_the_key_frame_with_their_lags(root, drop_close, pads):
    source = ss.sources.nuscenes(root, "val", sweeps=7, drop_close=drop_close, pad_sweeps=pads)
    assert [sample.key for sample in source] == [row["token"] for row in TABLES["sample"][12:]]
    for sample in source.decode():
        captures, expected, total = [key_frame(sample.key)], [], 0
        while len(captures) < 7 and (captures[-1]["prev"] or pads):
            captures.append(ROWS["sample_data"].get(captures[-1]["prev"], captures[-1]))
        for number, capture in enumerate(captures):
            points = scan_of(root, capture).astype(np.float64)
            total += len(points)
            if drop_close == "all" or (drop_close == "sweeps" and number):
                points = points[np.abs(points[:, :2]).max(1) >= 1]
            points[:, :3] = moved(np.linalg.inv(to_world(captures[0])) @ to_world(capture), points[:, :3])
            points[:, 4] = (captures[0]["timestamp"] - capture["timestamp"]) / 1e6
            expected.append(points)
        np.testing.assert_allclose(sample.points, np.vstack(expected), atol=1e-5)
        assert sample.meta.dropped.get("too_close", 0) == total - len(sample.points)
        assert sample.columns == ("x", "y", "z", "intensity", "time")


def test_boxes_follow_every_move_and_are_written_back_into_the_world(root, tmp_path):
    source = ss.sources.nuscenes(root, "all", class_names="all", keep_empty=True).decode()
    moves = source.random_rotate_points((-3, 3)).random_flip_points(axis="x").random_scale_points((0.5, 2))
    pipe, speeds = moves.random_translate_points(3).random_flip_points().batch(4), Counter()
    with ss.writers.Nuscenes(pipe, tmp_path / "results.json") as writer:
        for batch in pipe:
            writer.add(batch, [one.replace(scores=torch.ones(len(one))) for one in batch.instances3d])
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert results.keys() == ROWS["sample"].keys()
    for token, found in results.items():
        stored = [row for row in TABLES["sample_annotation"] if row["sample_token"] == token]
        for box, row in zip(found, stored, strict=True):
            np.testing.assert_allclose(matrix_of(box), matrix_of(row), atol=1e-4)
            np.testing.assert_allclose(box["size"], row["size"], atol=1e-5)
            category = ROWS["category"][ROWS["instance"][row["instance_token"]]["category_token"]]
            assert box["detection_name"] == category["name"]
            ends = [ROWS["sample_annotation"].get(row[link], row) for link in ("prev", "next")]
            seconds = np.diff([ROWS["sample"][end["sample_token"]]["timestamp"] for end in ends])[0] / 1e6
            is_known = 0 < seconds <= (3 if row["prev"] and row["next"] else 1.5)
            way = np.subtract(ends[1]["translation"], ends[0]["translation"])[:2]
            np.testing.assert_allclose(box["velocity"], way / seconds if is_known else 0, atol=1e-4)
            speeds[is_known, seconds > 0] += 1
    assert len(speeds) == 3


def test_class_orders_and_empty_boxes(root):
    def names(**options):
        source = ss.sources.nuscenes(root, "all", sweeps=1, **options)
        found = [sample.instances3d for sample in source.decode()]
        return source.class_names, [source.class_names[label] for one in found for label in one.labels]

    (centerpoint, first), (pointpillars, second) = names(), names(class_names="pointpillars")
    assert (centerpoint[2:6], pointpillars[2:6]) == (
        ("construction_vehicle", "bus", "trailer", "barrier"),
        ("trailer", "bus", "construction_vehicle", "bicycle"),
    )
    assert first == second
    assert set(names(class_names=["vehicle.bus.rigid", "pedestrian"])[1]) == {"vehicle.bus.rigid", "pedestrian"}
    samples = list(ss.sources.nuscenes(root, "all").decode())
    dropped = sum((Counter(sample.meta.dropped) for sample in samples), Counter())
    kept = sum(len(sample.instances3d) for sample in samples)
    assert kept + dropped["other_classes"] + dropped["empty_boxes"] == len(TABLES["sample_annotation"])
    assert min(dropped["other_classes"], dropped["empty_boxes"]) > 0
    assert all((s.instances3d.num_lidar_pts + s.instances3d.num_radar_pts).all() for s in samples)
    with pytest.raises(ValueError, match="class_names has 'cars'"):
        names(class_names=["cars"])


def test_the_real_key_frame_gives_mmdetection3ds_boxes(data, tmp_path):
    """Three of its tables are not at hand, so their rows are made from the poses and boxes in the info record."""
    info = json.loads((data / "nuscenes_tables/key_frame_info.json").read_text())
    (frame,), names = info["data_list"], list(info["metainfo"]["categories"])
    real = {path.stem: json.loads(path.read_text()) for path in (data / "nuscenes_tables/v1.0-mini").iterdir()}
    lidar, ego = np.array(frame["lidar_points"]["lidar2ego"]), np.array(frame["ego2global"])
    calibration = next(row for row in real["calibrated_sensor"] if np.allclose(matrix_of(row), lidar, atol=1e-6))
    pose = {"rotation": np.roll(Rotation.from_matrix(ego[:3, :3]).as_quat(), 1).tolist(), "translation": [*ego[:3, 3]]}
    capture = {"token": "scan", "sample_token": frame["token"], "ego_pose_token": "pose", "is_key_frame": True}
    capture |= {"calibrated_sensor_token": calibration["token"], "timestamp": real["sample"][0]["timestamp"]}
    capture["filename"] = f"samples/LIDAR_TOP/{frame['lidar_points']['lidar_path']}"
    stems = {"pedestrian": "adult", "traffic_cone": "trafficcone", "construction_vehicle": ".construction"}
    categories, rows, world = {row["token"]: row["name"] for row in real["category"]}, [], ego @ lidar
    later = real["sample"][1]
    for number, box in enumerate(frame["instances"]):
        name = names[box["bbox_label"]] if box["bbox_label"] >= 0 else "pushable_pullable"
        ending = stems.get(name, "bus.rigid" if name == "bus" else name)
        instance = next(row for row in real["instance"] if categories[row["category_token"]].endswith(ending))
        (*centre, length, width, height, yaw), to_level = box["bbox_3d"], np.linalg.inv(world[:2, :2].T)
        x, y = to_level @ (np.cos(yaw), np.sin(yaw))
        row = {"token": f"box{number}", "sample_token": frame["token"], "instance_token": instance["token"]}
        row |= {"translation": [*moved(world, np.array(centre))], "size": [width, length, height]}
        row |= {"rotation": [np.cos(np.arctan2(y, x) / 2), 0, 0, np.sin(np.arctan2(y, x) / 2)]}
        rows.append(row | {name: box[name] for name in ("num_lidar_pts", "num_radar_pts")})
        if None not in box["velocity"]:
            way = [*to_level @ box["velocity"] * (later["timestamp"] - capture["timestamp"]) / 1e6, 0]
            rows[-1]["next"] = f"later{number}"
            rows.append(row | {"token": f"later{number}", "sample_token": later["token"]})
            rows[-1]["translation"] = [*np.add(row["translation"], way)]
    # Two boxes are known as they are stored, from the devkit's tutorial, and so pass through nothing of this test's.
    known = {row["token"]: row for row in rows}
    for token, centre, size, w, z in [
        ("box0", [373.256, 1130.419, 0.8], [0.621, 0.669, 1.642], 0.9831098797903927, -0.18301629506281616),
        ("box18", [409.989, 1164.099, 1.623], [2.877, 10.201, 3.595], -0.5828819500503033, 0.812556848660791),
    ]:
        known[token] |= {"translation": centre, "size": size, "rotation": [w, 0, 0, z]}
    real |= {"sample": [real["sample"][0], later | {"scene_token": real["scene"][1]["token"]}]}
    write_tables(
        tmp_path, real | {"sample_data": [capture], "ego_pose": [pose | {"token": "pose"}], "sample_annotation": rows}
    )
    (tmp_path / "samples").symlink_to(data / "nuscenes/samples")

    source = ss.sources.nuscenes(tmp_path, ["scene-0061"], class_names="pointpillars", keep_empty=True)
    (sample,), expected = source.decode(), [box for box in frame["instances"] if box["bbox_label"] >= 0]
    found, boxes = sample.instances3d, np.array([box["bbox_3d"] for box in expected])
    assert (source.class_names, found.labels.tolist()) == (tuple(names), [box["bbox_label"] for box in expected])
    np.testing.assert_allclose(found.boxes[:, :6] + found.boxes[:, 5:6] * [0, 0, 0.5, 0, 0, 0], boxes[:, :6], atol=2e-4)
    np.testing.assert_allclose(np.exp(1j * found.boxes[:, 6]), np.exp(1j * boxes[:, 6]), atol=1e-3)
    velocities = np.array([box["velocity"] for box in expected], float)
    np.testing.assert_allclose(found.boxes[:, 7:], np.nan_to_num(velocities), atol=5e-4)
    assert found.has_velocity.tolist() == np.isfinite(velocities[:, 0]).tolist()
    local = [Rotation.from_euler("z", -box[6]).apply(sample.points[:, :3] - box[:3]) for box in found.boxes]
    counts = [
        (np.abs(xyz - (0, 0, b[5] / 2)) <= b[3:6] / 2).all(1).sum() for xyz, b in zip(local, found.boxes, strict=True)
    ]
    assert (counts == found.num_lidar_pts).sum() >= 60
    assert ss.sources.nuscenes(tmp_path, ["scene-0061"], drop_close="all").decode()[0].meta.dropped["too_close"] == 8274


def test_lyfts_tables_name_their_cut_links_and_open_without_them(data):
    with pytest.raises(ss.DataError, match=r"sample_data.json: .* has the prev '\w{64}'.*sweeps=1"):
        ss.sources.nuscenes(data / "lyft_tables", "all")
    with pytest.raises(ss.DataError, match=r"sample_annotation.json: .* has the prev .*velocities=False"):
        ss.sources.nuscenes(data / "lyft_tables", "all", sweeps=1)
    source = ss.sources.nuscenes(
        data / "lyft_tables", "all", sweeps=1, velocities=False, class_names="all", cameras="all"
    )
    assert [source.class_names[label] for label in source[0].decoder.boxes["labels"]] == ["car"] * 4
    assert len(source[0].decoder.cameras) == 7


@pytest.mark.parametrize("drop_close", ["sweeps", "all"])
def test_lidarseg_labels_stay_with_the_key_frames_points(root, tmp_path, drop_close):
    source = ss.sources.nuscenes(root, "val", lidarseg=True, sweeps=3, drop_close=drop_close)
    pipe = source.decode().shuffle_points().batch(4)
    assert (source.class_names[4], source.class_names[16], source.ignore_index) == ("car", "vegetation", 0)
    expected = {"noise": 0, "vehicle.ego": 0, "animal": 0, "vehicle.bus.bendy": 3, "flat.other": 12}
    with ss.writers.NuscenesLidarseg(pipe, tmp_path, "mini_val", fill=9) as writer:
        for batch in pipe:
            assert not batch.points.labels[batch.points.features[:, 4] > 0].any()
            writer.add(batch, torch.nn.functional.one_hot(batch.points.labels, 17).float())
    for sample, truth in zip(source, (t for batch in pipe for t in batch.original_point_labels), strict=False):
        name, scan = f"{sample.extras['scan_token']}_lidarseg.bin", scan_of(root, key_frame(sample.key))
        stored, written = (
            np.fromfile(root / "lidarseg/v1.0-mini" / name, np.uint8),
            tmp_path / "lidarseg/mini_val" / name,
        )
        assert all((truth[stored == CATEGORIES.index(own)] == label).all() for own, label in expected.items())
        is_dropped = (np.abs(scan[:, :2]).max(1) < 1) & (drop_close == "all")
        assert np.fromfile(written, np.uint8).tolist() == np.where(is_dropped, 9, truth.clamp(min=1)).tolist()
    fine = ss.sources.nuscenes(root, "val", lidarseg=True, class_names="all")
    assert (fine.class_names, fine.decode()[5].point_labels.tolist()) == (tuple(CATEGORIES), stored.tolist())


def test_cameras_see_the_same_pixels_after_points_and_images_move(root):
    def steps(cameras):
        pipe = ss.sources.nuscenes(root, "val", sweeps=1, cameras=cameras).decode()
        return pipe.rotate_points(0.7).flip_points().scale_points(1.2).resize(scale=2).flip().batch(2)[1]

    several, one = steps(["CAM_FRONT", "CAM_BACK"]), steps("CAM_BACK")
    assert several.extras["cameras"][:, 1].equal(one.images.tensors)
    matrices = ss.interop.to_mmdet3d(several, plain=True)["data_samples"][0]["metainfo"]["lidar2img"]
    scan, photo = key_frame(one.keys[0]), key_frame(one.keys[0], "CAM_BACK")
    in_camera = moved(np.linalg.inv(to_world(photo)) @ to_world(scan), scan_of(root, scan)[:, :3])
    pixels = in_camera @ np.transpose(ROWS["calibrated_sensor"][photo["calibrated_sensor_token"]]["camera_intrinsic"])
    expected = pixels @ np.array([[-2, 0, 128], [0, 2, 0], [0, 0, 1]]).T
    for matrix in (matrices[1], one.lidar_to_image[0]):
        np.testing.assert_allclose(moved(matrix.numpy(), one.points.split()[0][:, :3].numpy()), expected, atol=5e-3)


def test_it_caches_packs_and_runs_in_processes(root, tmp_path):
    source = ss.sources.nuscenes(root, "val", **EVERYTHING)
    expected = list(map(held, source.decode()))
    ss.pack(source, tmp_path / "shards")
    cached, packed = source.decode().cache(tmp_path / "cache"), ss.sources.shards(tmp_path / "shards")
    archive = shutil.make_archive(tmp_path / "set", "zip", root)
    zipped = ss.sources.nuscenes(archive, "val", **EVERYTHING)
    for pipe in (cached, cached, packed.decode(), zipped.decode(), source.decode().loader(1, executor="processes")):
        assert list(map(held, pipe)) == expected
    assert ss.balanced_weights(packed) == ss.balanced_weights(source)


def test_balancing_draws_each_class_equally_and_reads_no_scan(root, tmp_path):
    write_tables(tmp_path, TABLES)
    classes = {s.key: set(s.instances3d.labels.tolist()) for s in ss.sources.nuscenes(root, "all").decode()}
    frames = Counter(label for own in classes.values() for label in own)
    balanced = ss.class_balanced(ss.sources.nuscenes(tmp_path, "all"))
    assert len(balanced) == frames.total()
    drawn = Counter(sample.key for sample in balanced)
    for key, own in classes.items():
        assert abs(drawn[key] - sum(frames.total() / len(frames) / frames[label] for label in own)) < 2


def test_splits(root, tmp_path):
    scenes = {split: set(official_scenes(split)) for split in ("train", "val", "test")}
    assert ([*map(len, scenes.values())], len(set().union(*scenes.values()))) == ([700, 150, 150], 1000)

    def found(folder, split):
        with warnings.catch_warnings(action="ignore", category=ss.DataWarning):
            return sorted({sample.extras["scene"][-4:] for sample in ss.sources.nuscenes(folder, split)})

    for version in ("v1.0-trainval", "v1.0-mini"):
        write_tables(tmp_path, TABLES, version)
    (tmp_path / "own.txt").write_text("# mine\r\nscene-0553\r\n", "utf-8-sig")
    assert (found(root, "train"), found(tmp_path, "train")) == (["0061", "0553"], ["0061"])
    assert (found(tmp_path, "mini_val"), found(tmp_path, "val")) == (["0103"], ["0103", "0553"])
    assert found(tmp_path, tmp_path / "own.txt") == found(root, ["scene-0553"]) == ["0553"]
    with pytest.warns(ss.DataWarning, match="lacks scene-0916"):
        ss.sources.nuscenes(root, "val")
    with pytest.raises(ss.DataError, match="lacks the scenes scene-9"):
        found(root, ["scene-0553", "scene-9"])
    with pytest.raises(ValueError, match="split must be"):
        found(root, "valid")
    for train, val in ss.sources.nuscenes(root, "all").folds(3):
        assert not {sample.extras["scene"] for sample in train} & {sample.extras["scene"] for sample in val}
    write_nuscenes(tmp_path, make_tables(["scene-0077"]) | {"sample_annotation": [], "instance": []}, "v1.0-test")
    assert ss.sources.nuscenes(tmp_path, ["scene-0077"], version="v1.0-test").decode()[0].instances3d is None


LINKS = {
    "sample": ["scene_token"],
    "sample_data": ["sample_token", "ego_pose_token", "calibrated_sensor_token", "prev"],
    "calibrated_sensor": ["sensor_token"],
    "sample_annotation": ["sample_token", "instance_token", "prev", "next"],
    "instance": ["category_token"],
    "lidarseg": ["sample_data_token"],
}


@pytest.mark.parametrize(("table", "column"), [(table, column) for table in LINKS for column in LINKS[table]])
def test_a_broken_link_names_its_file_and_both_tokens(tmp_path, table, column):
    rows = copy.deepcopy(TABLES[table])
    rows[4][column] = "nowhere"
    write_tables(tmp_path, TABLES | {table: rows})
    with pytest.raises(ss.DataError, match=f"{rows[4]['token']}' has the {column} 'nowhere'") as caught:
        ss.sources.nuscenes(tmp_path, "all", **EVERYTHING)
    assert (caught.value.path, caught.value.kind) == (str(tmp_path / f"v1.0-mini/{table}.json"), "missing")


@pytest.mark.parametrize(
    ("table", "change", "problem"),
    [
        ("ego_pose", {"rotation": [0, 0, 0, 0]}, "rotation of length 0"),
        ("ego_pose", {"translation": [1, float("nan"), 0]}, "malformed"),
        ("sample_annotation", {"size": [1, 2]}, "malformed"),
        ("sample_annotation", {"size": [1, -2, 1]}, "size"),
        ("sample_annotation", {"token": TABLES["sample_annotation"][0]["token"]}, "stands twice"),
        ("sample_data", {"prev": TABLES["sample_data"][5]["token"]}, "no earlier scan"),
        ("sample_data", {"filename": ""}, "filename"),
    ],
)
def test_a_bad_record_is_named(tmp_path, table, change, problem):
    rows = copy.deepcopy(TABLES[table])
    rows[4] |= change
    write_tables(tmp_path, TABLES | {table: rows})
    with pytest.raises(ss.DataError, match=f"{table}.json: the record '{rows[4]['token']}' .*{problem}"):
        ss.sources.nuscenes(tmp_path, "all")


def test_a_missing_sweep_is_named_and_can_be_skipped(tmp_path):
    write_nuscenes(tmp_path, TABLES)
    (sweep := tmp_path / TABLES["sample_data"][2]["filename"]).unlink()
    with pytest.raises(ss.DataError, match=f"key frame {TABLES['sample'][1]['token']} is missing.*sweeps=1") as caught:
        ss.sources.nuscenes(tmp_path, "all").decode()[1]
    assert (caught.value.path, caught.value.kind) == (str(sweep), "missing")
    assert len(list(ss.sources.nuscenes(tmp_path, "all", sweeps=1).decode())) == 18


@pytest.mark.parametrize("block", [7, 300, 5000])
@pytest.mark.parametrize("note", ["plain", "}, {", {"inner": [{"a": 1}, {"b": 2}]}])
def test_no_cut_between_blocks_loses_or_repeats_a_record(tmp_path, monkeypatch, block, note):
    monkeypatch.setattr(linked_tables, "_BLOCK_BYTES", block)
    rows = [{"token": f"t{number}", "note": note if number > 40 else ""} for number in range(400)]
    (tmp_path / "a.json").write_text(text := json.dumps(rows))
    tables = linked_tables.Tables(str(tmp_path), 1 << 20)
    assert tables.read("a", linked_tables.Record).tokens(slice(None)) == [row["token"] for row in rows]
    for broken in (text[:-1], text[:-1] + ",]", text[: text.index("},", 6000) + 2]):
        (tmp_path / "a.json").write_text(broken)
        with pytest.raises(ss.DataError, match="cut short"):
            tables.read("a", linked_tables.Record)


def test_recipes(root, tmp_path):
    source = ss.sources.nuscenes(root, "all")
    ours, released = (
        recipe(source).batch(3)[1] for recipe in (ss.recipes.nuscenes_train, ss.recipes.centerpoint_train)
    )
    assert ours.voxels.features.equal(released.voxels.features)
    grids = {"centerpoint_fine": (40, 1440, 1440), "centerpoint_pillars": (1, 512, 512), "pointpillars": (1, 400, 400)}
    for model, grid in grids.items():
        train, test = (
            make(source, model).batch(18)[0] for make in (ss.recipes.nuscenes_train, ss.recipes.nuscenes_test)
        )
        assert train.voxels.grid_shape == test.voxels.grid_shape == grid
        assert all(one.num_lidar_pts.all() for one in train.instances3d) == (model == "pointpillars")
    assert train.points.columns == test.points.columns == ("x", "y", "z", "time")
    car = {
        "points": np.tile([20, 0, 1, 9, 0], (5, 1)),
        "instances3d": ss.Instances3d([[20, 0, 0, 4, 2, 2, 0, 3, 0]], [0]),
    }
    ss.build_object_store(source.take(1).decode().map(lambda sample: sample.replace(**car)), tmp_path / "store.npz")
    pasted = ss.recipes.nuscenes_train(source, store=tmp_path / "store.npz").batch(18)[0].instances3d
    speeds = torch.cat([one.boxes[one.ids < 0, 7:].norm(dim=1) for one in pasted])
    assert len(speeds)
    assert ((speeds > 2.84) & (speeds < 3.16)).all()


def test_openpcdets_batch():
    boxes = [ss.Instances3d([[1, 2, -1, 4, 2, 3, 0.5, 7, 8]], [0]), ss.Instances3d(np.zeros((0, 9)), [])]
    samples = [ss.Sample(points=[[x, 0.5, 0.5, 9]], instances3d=own) for x, own in zip((0.5, 1.5), boxes, strict=True)]
    found = ss.interop.to_openpcdet(
        ss.sources.samples(samples).voxelize((1, 1, 1), (0, 0, 0, 2, 1, 1), 2, 9).batch(2)[0]
    )
    assert found["gt_boxes"].tolist() == [[[1, 2, 0.5, 4, 2, 3, 0.5, 7, 8, 1]], [[0] * 10]]
    assert found["points"].tolist() == [[0, 0.5, 0.5, 0.5, 9], [1, 1.5, 0.5, 0.5, 9]]
    assert (found["voxel_coords"].tolist(), found["batch_size"]) == ([[0, 0, 0, 0], [1, 0, 0, 1]], 2)
    assert {found[name].dtype for name in ("gt_boxes", "voxels", "voxel_coords", "voxel_num_points")} == {torch.float32}


def test_a_results_file_keeps_the_best_boxes_and_refuses_what_is_wrong(root, tmp_path):
    pipe = ss.sources.nuscenes(root, "all", sweeps=1).decode().batch(1)
    many = ss.Instances3d(np.ones((600, 7)), np.full(600, 3), scores=np.arange(600))
    with ss.writers.Nuscenes(pipe, tmp_path / "a.json") as writer:
        writer.add(pipe[0], [many])
        with pytest.raises(ValueError, match="label 10"):
            writer.add(pipe[1], [many.replace(labels=np.full(600, 10))])
    (boxes,) = json.loads((tmp_path / "a.json").read_text())["results"].values()
    assert [box["detection_score"] for box in boxes] == list(range(100, 600))
    assert {(box["detection_name"], box["attribute_name"]) for box in boxes} == {("bus", "vehicle.stopped")}
    with pytest.raises(FileExistsError):
        ss.writers.Nuscenes(pipe, tmp_path / "a.json")
    writer = ss.writers.Nuscenes(pipe, tmp_path / "b.json")
    writer.add(pipe[0], [many]), writer.add(pipe[0], [many])
    with pytest.raises(ValueError, match="added twice"):
        writer.finish()


def test_the_writers_need_the_names_of_classes_that_a_map_may_have_renumbered(root, tmp_path):
    pipe = ss.sources.nuscenes(root, "val", sweeps=1).decode().map(lambda sample: sample).batch(1)
    with pytest.raises(ValueError, match="class_names="):
        ss.writers.Nuscenes(pipe, tmp_path / "a.json")
    with ss.writers.Nuscenes(pipe, tmp_path / "a.json", class_names=["bus", "car"]) as writer:
        writer.add(pipe[0], [ss.Instances3d(np.ones((2, 7)), [1, 0], scores=[1, 1])])
    (boxes,) = json.loads((tmp_path / "a.json").read_text())["results"].values()
    assert [box["detection_name"] for box in boxes] == ["car", "bus"]

    pipe = ss.sources.nuscenes(root, "val", lidarseg=True, drop_close="sweeps").decode().map(lambda s: s).batch(1)
    with pytest.raises(ValueError, match="class_names="):
        ss.writers.NuscenesLidarseg(pipe, tmp_path, "val")
    labels = torch.arange(len(pipe[0].points.features)) % 2
    for prediction in (labels, torch.eye(2)[labels]):
        options = {"class_names": ["vegetation", "car"], "overwrite": True}
        with ss.writers.NuscenesLidarseg(pipe, tmp_path, "val", **options) as writer:
            writer.add(pipe[0], prediction)
        (written,) = (tmp_path / "lidarseg/val").iterdir()
        assert np.fromfile(written, np.uint8).tolist() == [(16, 4)[label] for label in labels]


def test_the_first_form_of_its_shards_still_opens(tmp_path):
    (tiny := TEXT_SETS["nuscenes_sample"]).write(tmp_path)
    stored = ss.sources.shards(PROJECT / "tests/fixtures/nuscenes_shards_v1")
    for found, expected in zip(stored.decode(), tiny.source(tmp_path).decode(), strict=True):
        np.testing.assert_allclose(found.points, expected.points, atol=1e-5)
        np.testing.assert_allclose(found.instances3d.boxes, expected.instances3d.boxes, atol=1e-5)
        np.testing.assert_allclose(found.lidar_to_image, expected.lidar_to_image, atol=1e-5)
        assert found.point_labels.tolist() == expected.point_labels.tolist()
