"""Made-up drives in nuScenes' schema, for tests, fuzzing and benchmarks. The devkit opens them."""

import json
import math
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

CATEGORIES = """noise animal human.pedestrian.adult human.pedestrian.child human.pedestrian.construction_worker
    human.pedestrian.personal_mobility human.pedestrian.police_officer human.pedestrian.stroller
    human.pedestrian.wheelchair movable_object.barrier movable_object.debris movable_object.pushable_pullable
    movable_object.trafficcone static_object.bicycle_rack vehicle.bicycle vehicle.bus.bendy vehicle.bus.rigid
    vehicle.car vehicle.construction vehicle.emergency.ambulance vehicle.emergency.police vehicle.motorcycle
    vehicle.trailer vehicle.truck flat.driveable_surface flat.other flat.sidewalk flat.terrain static.manmade
    static.other static.vegetation vehicle.ego""".split()  # noqa: SIM905
MINI_SCENES = ("scene-0061", "scene-0553", "scene-0103")
RATES = {"LIDAR_TOP": 4, "CAM_FRONT": 2, "CAM_BACK": 1, "RADAR_FRONT": 1}
"""Each sensor's captures from one key frame to the next."""
HEIGHT, WIDTH = 36, 64


def quaternion(yaw, pitch=0.0, roll=0.0):
    (a, b), (c, d), (e, f) = ((math.cos(angle / 2), math.sin(angle / 2)) for angle in (yaw, pitch, roll))
    return [a * c * e + b * d * f, a * c * f - b * d * e, a * d * e + b * c * f, b * c * e - a * d * f]


def linked(rows):
    for at, row in enumerate(rows):
        row["prev"] = rows[at - 1]["token"] if at else ""
        row["next"] = rows[at + 1]["token"] if at + 1 < len(rows) else ""
    return rows


class _Maker:
    def __init__(self, frames, objects, rates):
        self.rng, self.frames, self.objects, self.rates = random.Random(0), frames, objects, rates
        self.sensors = [
            self.row(channel=name, modality={"CAM": "camera", "LID": "lidar", "RAD": "radar"}[name[:3]])
            for name in rates
        ]
        self.categories = [self.row(name=name, description="", index=at) for at, name in enumerate(CATEGORIES)]

    def row(self, **fields):
        return {"token": f"{self.rng.getrandbits(128):032x}", **fields}

    def scene(self, name, start):
        """The vehicle turns, sways and climbs, so that no product of poses commutes."""
        rng, tables = self.rng, defaultdict(list)
        log = self.row(logfile=name, vehicle="n0", date_captured="2018-07-24", location="singapore-onenorth")
        scene = self.row(log_token=log["token"], name=name, nbr_samples=self.frames, description="")
        samples = linked(
            [self.row(timestamp=start + 500_000 * at, scene_token=scene["token"]) for at in range(self.frames)]
        )
        scene |= {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        tables.update(log=[log], scene=[scene], sample=samples)
        x, y, heading = rng.uniform(300, 2000), rng.uniform(300, 2000), rng.uniform(-3, 3)

        def pose(time):
            seconds = (time - start) / 1e6
            yaw = heading + 0.2 * seconds
            place = [x + 30 * math.sin(yaw), y - 30 * math.cos(yaw), 0.1 * seconds]
            turn = quaternion(yaw, 0.02 * math.cos(seconds), 0.015 * math.sin(3 * seconds + 1))
            return {"timestamp": time, "rotation": turn, "translation": place}

        for number, sensor in enumerate(self.sensors):
            self._captures(tables, sensor, samples, pose, delay=-7000 * number)
        for number in range(self.objects):
            self._track(tables, samples, pose, self.categories[1 + (number * 7 + rng.randrange(3)) % 23])
        return tables

    def _captures(self, tables, sensor, samples, pose, delay):
        rng, channel, rate = self.rng, sensor["channel"], self.rates[sensor["channel"]]
        is_camera, rows = sensor["modality"] == "camera", []
        facing = math.pi * ("BACK" in channel) - math.pi / 2
        calibration = self.row(
            sensor_token=sensor["token"],
            translation=[rng.uniform(0.5, 1.5), rng.uniform(-0.1, 0.1), rng.uniform(1.5, 1.9)],
            rotation=quaternion(facing, rng.uniform(-0.02, 0.02), -math.pi / 2 if is_camera else 0.02),
            camera_intrinsic=[[40.0, 0.0, 31.0], [0.0, 41.0, 19.0], [0.0, 0.0, 1.0]] if is_camera else [],
        )
        for tick in range((len(samples) - 1) * rate + 1):
            time, is_key = samples[0]["timestamp"] + tick * 500_000 // rate + delay, tick % rate == 0
            ending = {"camera": "jpg", "lidar": "pcd.bin", "radar": "pcd"}[sensor["modality"]]
            name = f"{'samples' if is_key else 'sweeps'}/{channel}/n000-2018-07-24-11-22-45+0800__{channel}__{time}"
            row = self.row(
                sample_token=samples[-(-tick // rate)]["token"],
                calibrated_sensor_token=calibration["token"],
                timestamp=time,
                fileformat=ending[:3],
                is_key_frame=is_key,
                height=HEIGHT * is_camera,
                width=WIDTH * is_camera,
                filename=f"{name}.{ending}",
            )
            tables["ego_pose"].append(own := self.row(**pose(time)))
            rows.append(row | {"ego_pose_token": own["token"]})
            if is_key and channel == "LIDAR_TOP":
                file = f"lidarseg/v1.0-mini/{row['token']}_lidarseg.bin"
                tables["lidarseg"].append({"token": row["token"], "sample_data_token": row["token"], "filename": file})
        tables["calibrated_sensor"].append(calibration)
        tables["sample_data"] += linked(rows)

    def _track(self, tables, samples, pose, category):
        """It is missed in some frames, so there are lone boxes and long gaps."""
        rng, instance = self.rng, self.row(category_token=category["token"])
        share = rng.choice([1, 1, 0.3])
        seen = [sample for sample in samples if rng.random() < share] or [rng.choice(samples)]
        size, yaw = [round(rng.uniform(0.5, most), 3) for most in (3, 6, 3)], rng.uniform(-math.pi, math.pi)
        offset, rows = [rng.uniform(-45, 45), rng.uniform(-45, 45), 1], []
        for sample in seen:
            centre = zip(pose(sample["timestamp"])["translation"], offset, strict=True)
            rows.append(
                self.row(
                    sample_token=sample["token"],
                    instance_token=instance["token"],
                    visibility_token=rng.choice("1234"),
                    attribute_tokens=[],
                    translation=[round(a + b + rng.uniform(-0.3, 0.3), 3) for a, b in centre],
                    size=size,
                    rotation=quaternion(yaw),
                    num_lidar_pts=rng.choice([0, 3, 40, 500]),
                    num_radar_pts=rng.choice([0, 2]),
                )
            )
        ends = {"first_annotation_token": rows[0]["token"], "last_annotation_token": rows[-1]["token"]}
        tables["instance"].append(instance | ends | {"nbr_annotations": len(rows)})
        tables["sample_annotation"] += linked(rows)


def make_tables(scenes=MINI_SCENES, frames=4, objects=12, rates=RATES):
    """Each table's records, by its name."""
    maker, tables = _Maker(frames, objects, rates), defaultdict(list)
    for number, name in enumerate(scenes):
        for table, rows in maker.scene(name, 1_532_402_927_647_951 + number * 10**9).items():
            tables[table] += rows
    logs = [log["token"] for log in tables["log"]]
    return {
        **tables,
        "sensor": maker.sensors,
        "category": maker.categories,
        "attribute": [],
        "visibility": [{"token": level, "level": "", "description": ""} for level in "1234"],
        "map": [maker.row(category="semantic_prior", filename="maps/a.png", log_tokens=logs)],
    }


def write_tables(root, tables, version="v1.0-mini"):
    (folder := Path(root, version)).mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        (folder / f"{name}.json").write_text(
            "[\n" + ",\n".join(json.dumps(row, separators=(",\n", ": ")) for row in rows) + "\n]"
        )
    (map_file := Path(root, "maps/a.png")).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4)).save(map_file)


def random_scan(rng):
    """A fifth of its points are near the sensor."""
    count = int(rng.integers(150, 200))
    xyz = rng.uniform((-55, -55, -3), (55, 55, 2), (count, 3)) * np.where(rng.random((count, 1)) < 0.2, 0.03, 1)
    return np.column_stack([xyz, rng.integers(0, 255, count), np.arange(count) % 32]).astype(np.float32)


def write_nuscenes(root, tables=None, version="v1.0-mini", scan=random_scan):
    """The tables, with scans, their labels and the key frames' images. It returns the tables."""
    tables, rng = tables or make_tables(), np.random.default_rng(0)
    write_tables(root, tables, version)
    labels = {row["sample_data_token"]: Path(root, row["filename"]) for row in tables.get("lidarseg", ())}
    for row in tables["sample_data"]:
        path = Path(root, row["filename"])
        if path.suffix == ".bin":
            path.parent.mkdir(parents=True, exist_ok=True)
            (points := scan(rng)).tofile(path)
            if row["token"] in labels:
                labels[row["token"]].parent.mkdir(parents=True, exist_ok=True)
                rng.integers(0, len(CATEGORIES), len(points), np.uint8).tofile(labels[row["token"]])
        elif path.suffix == ".jpg" and row["is_key_frame"]:
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)).save(path)
    return tables
