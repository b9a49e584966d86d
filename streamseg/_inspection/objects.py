"""Building the store that `paste_objects` draws from."""

import os
from collections import Counter
from dataclasses import replace

import numpy as np

from streamseg._arguments import integer
from streamseg._formats.annotations import offsets_of
from streamseg._formats.object_store import ObjectStore
from streamseg._kernels.points import box_of_points
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._plan.ranks import Place, Sharding
from streamseg._rendering.boxes3d import footprints
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike


def build_object_store(pipe: Pipe[Sample], path: PathLike, *, min_points: int = 5) -> dict[str, int]:
    """Cut each 3D box's points out of a source's clouds, and write them to the file `path`.

    Give it the training split alone, or validation objects will be pasted into training.

    Args:
        min_points: Objects with fewer are left out, as are those whose `difficulty` is −1.

    Returns:
        How many objects of each class were stored.
    """
    integer("min_points", min_points, 1)

    def cut_out(sample: Sample) -> tuple[tuple[str, ...], list[tuple[Array, Array, Array, str, int]]]:
        cloud, instances = sample.movable_cloud(), sample.instances3d
        if instances is None:
            raise ValueError(f"sample {sample.key!r} has no instances3d to store")
        owners = box_of_points(cloud.points, footprints(instances.boxes))
        labels = cloud.per_point.get("labels", np.full(len(owners), -1))
        found = []
        for row, label in enumerate(instances.labels.tolist()):
            difficulty = int(instances.difficulty[row]) if "difficulty" in instances.fields else 0
            if (own := owners == row).sum() >= min_points and difficulty >= 0 and not sample.is_filler:
                name = pipe.class_names[label] if pipe.class_names else str(label)
                found.append((cloud.points[own], labels[own], instances.boxes[row], name, difficulty))
        return cloud.provenance.columns, found

    whole = Pipe[Sample](replace(program_of(pipe), sharding=Sharding(Place(), "pad")))  # on each rank that calls this
    with whole.decode().map(cut_out).loader() as loader:
        scenes = list(loader)
    objects, columns = [one for _, found in scenes for one in found], {names for names, _ in scenes}
    if not objects or len(columns) > 1:
        raise ValueError(
            f"expected boxes with {min_points} points in clouds of one kind, found {len(objects)} in {columns}"
        )
    points, labels, boxes, names, difficulty = zip(*objects, strict=True)
    ObjectStore(
        np.concatenate(points),
        np.concatenate(labels),
        offsets_of([len(own) for own in points]),
        *map(np.array, (boxes, names, difficulty, columns.pop())),
    ).write(os.path.expanduser(path))
    return dict(Counter(names))
