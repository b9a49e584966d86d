"""One sample with every kind of field, a user's too, in which each field can be checked against the others."""

import numpy as np
import torch

import streamseg as ss

HEIGHT, WIDTH = 40, 60


class Marks(ss.Field):
    """A user's kind with every ability: one named point for each object."""

    stored_as = "tests.marks"

    def __init__(self, xy, names):
        self.xy, self.names = np.asarray(xy, np.float64), list(names)

    @property
    def object_count(self):
        return len(self.names)

    def moved(self, move):
        return Marks(move.points(self.xy), self.names)

    def chosen_objects(self, rows):
        return Marks(self.xy[rows], [self.names[row] for row in rows])

    def joined(self, other, where):
        return Marks(np.vstack([self.xy, other.xy]), self.names + other.names)

    @classmethod
    def collate(cls, fields, batch):
        return [(torch.tensor(field.xy), field.names) for field in fields]

    @classmethod
    def uncollate(cls, collated, row):
        return cls(*collated[row])

    def to_arrays(self):
        return {"xy": self.xy, "names": self.names}

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays["xy"], arrays["names"])

    def draw(self, canvas):
        canvas.dots(self.xy)


class Bare(ss.Field):
    """A user's kind with the one method that is required."""

    def __init__(self, xy):
        self.xy = xy

    def moved(self, move):
        return Bare(move.points(self.xy))


def every_kind(key="a", seed=0):
    """Red holds 4 × each pixel's column, and green 4 × its row. Each object's class fills its box in the label map."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((HEIGHT, WIDTH))
    image = np.dstack([4 * columns, 4 * rows, np.full_like(rows, 90 + seed)]).astype(np.uint8)
    boxes, semantic = np.array([[4, 4, 16, 14], [36, 22, 54, 36]]), np.zeros((HEIGHT, WIDTH), np.uint8)
    for label, (left, top, right, bottom) in enumerate(boxes, 1):
        semantic[top:bottom, left:right] = label
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    keypoints = np.dstack([centres[:, :1] + [-2, 2], centres[:, 1:] + [0, 0], np.full((2, 2), 2)])
    points = rng.uniform(-5, 5, (50, 4)).astype(np.float32)
    return ss.Sample(
        key,
        image=image,
        semantic=semantic,
        instances=ss.Instances(
            boxes, [1, 2], masks=[semantic == 1, semantic == 2], keypoints=keypoints, mirror_order=[1, 0]
        ),
        points=points,
        point_labels=(points[:, 3] > 0).astype(int),
        instances3d=ss.Instances3d([[1, 2, 0, 2, 1, 1, 0.3]], [1]),
        extras={
            "depth": ss.Dense(semantic.astype(np.float32), fill=-1),
            "flow": ss.Dense(np.tile(np.float32([3, 1]), (HEIGHT, WIDTH, 1)), vectors=True),
            "clip": ss.Frames([image, image]),
            "lanes": ss.Polylines([[(2, 30), (20, 20), (58, 10)]], [2]),
            "strength": ss.PerPoint(points[:, 3]),
            "outward": ss.PerPoint(points[:, :3] / np.linalg.norm(points[:, :3], axis=1)[:, None], vectors=True),
            "marks": Marks(centres, ["one", "two"]),
            "targets": ss.Targets([0.5, seed]),
            "note": "plain",
        },
    )


def contents_of(sample):
    """All that its fields hold, in a form that == compares."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        return (value.shape, value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else value

    names = ("image", "semantic", "points", "point_labels", "patch_mask")
    found = {name: plain(getattr(sample, name)) for name in names}
    for objects in (sample.instances, sample.instances3d):
        found[type(objects)] = {name: plain(getattr(objects, name)) for name in objects.fields}
    return found | {name: plain(v.to_arrays()) if isinstance(v, ss.Field) else v for name, v in sample.extras.items()}
