"""The results formats of nuScenes' detection and lidarseg benchmarks."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._fields.arrays import to_numpy
from streamseg._fields.instances import Instances3d
from streamseg._pipe.gathering import gathered
from streamseg._pipe.pipe import Pipe
from streamseg._rendering.boxes3d import is_upright, transform_boxes
from streamseg._storage import absolute
from streamseg._structures.batch import Batch
from streamseg._typing import Array, PathLike
from streamseg.writers._files import require_free, require_group, write_on_first_rank, write_whole
from streamseg.writers._writer import Output

_MOST_BOXES = 500
_LEAST_SPEED = 0.2
_LIDARSEG_CLASSES = 16
_INPUTS = ("lidar", "camera", "radar", "map", "external")
# The benchmark also scores an attribute. For each class: that of a box at rest, and of one that moves.
_ATTRIBUTES = {
    **dict.fromkeys(("car", "truck", "trailer", "construction_vehicle"), ("vehicle.parked", "vehicle.moving")),
    **dict.fromkeys(("bicycle", "motorcycle"), ("cycle.without_rider", "cycle.with_rider")),
    **dict.fromkeys(("barrier", "traffic_cone"), ("", "")),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}


class _Submission(Output):
    """Key frames are no images, so these writers need no `Stitcher`."""

    def __init__(
        self, pipe: Pipe[Any], path: str, class_names: Sequence[str] | None, uses: Sequence[str], overwrite: bool
    ) -> None:
        super().__init__(pipe)
        if class_names is None and self._program.has_user_code:
            raise ValueError(
                "a function of yours in the pipe may have renumbered the classes; give class_names=pipe.class_names if "
                "it keeps them, or else the benchmark's name for each of your classes"
            )
        self._names = (self._classes.names or ()) if class_names is None else ordered_names("class_names", class_names)
        used = [option("uses", one, _INPUTS) for one in ([uses] if isinstance(uses, str) else uses)]
        self._meta = {f"use_{name}": name in used for name in _INPUTS}
        self._path, self._overwrites = path, flag("overwrite", overwrite)
        self._results: list[tuple[str, bytes]] = []
        require_free(path, overwrite)
        require_group(self._program)

    def _finish(self) -> None:
        results: dict[str, bytes] = {}
        for token, result in (one for own in gathered(self._program, self._results) for one in own):
            if token in results:
                raise ValueError(f"the key frame {token!r} was added twice; add each one once")
            results[token] = result
        write_on_first_rank(self._program, self._path, self._document(results), self._overwrites)

    @abstractmethod
    def _document(self, results: dict[str, bytes]) -> Any: ...

    def _extra(self, batch: Batch, name: str) -> Any:
        self._require_unfinished()
        if not isinstance(batch, Batch):
            raise TypeError(f"add takes an ss.Batch, got a {type(batch).__name__}; convert it in the loop")
        if name not in getattr(batch, "extras", ()):
            raise ValueError(f"the batch has no extras[{name!r}]; use ss.sources.nuscenes, and keep its extras")
        return batch.extras[name]


class Nuscenes(_Submission):
    """Gathers all ranks' 3D boxes, and writes one file for nuScenes' detection benchmark when it finishes.

    A key frame keeps its 500 best boxes, as the devkit demands. Attributes follow from class and speed, as in
    mmdetection3d.

    Args:
        pipe, overwrite: As in `LabelMaps`.
        path: The JSON file.
        class_names: The benchmark's name for each class of the predictions. By default they are the source's, but they
            must be given if the pipe has a function of yours, such as a `map`, which may have renumbered the classes.
        uses: What the model was given: some of "lidar", "camera", "radar", "map" and "external".
    """

    def __init__(
        self,
        pipe: Pipe[Any],
        path: PathLike,
        *,
        class_names: Sequence[str] | None = None,
        uses: Sequence[str] = ("lidar",),
        overwrite: bool = False,
    ) -> None:
        super().__init__(pipe, absolute(path), class_names, uses, overwrite)

    def add(self, batch: Batch, prediction: Sequence[Instances3d]) -> None:
        """Take an `ss.Instances3d` with `scores` for each sample, in the batch's coordinates. Fillers are left out."""
        poses, names = self._extra(batch, "lidar_to_world"), self._names
        if poses.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"the batch's lidar_to_world was cast to {poses.dtype}, which is too coarse for a place")
        is_scored = [isinstance(one, Instances3d) and "scores" in one.fields for one in prediction]
        if is_scored != [True] * len(batch):
            raise TypeError(f"give an ss.Instances3d(boxes, labels, scores=...) for each of the {len(batch)} samples")
        for history, pose, found in zip(batch.histories, to_numpy(poses), prediction, strict=True):
            frame, token = history.provenance, str(history.identity.image_id or history.identity.key)
            if history.identity.is_filler:
                continue
            if frame is None or not is_upright(frame.matrix):
                raise ValueError(f"cannot restore upright boxes: the cloud of {token!r} was removed or tilted")
            boxes, labels, scores = map(to_numpy, (found.boxes, found.labels, found.scores))
            if scores.shape != labels.shape or not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
                raise ValueError(f"the prediction for {token!r} needs finite boxes, and one finite score for each")
            if len(strange := labels[(labels < 0) | (labels >= len(names))]):
                raise ValueError(f"the prediction for {token!r} has the label {strange[0]}, which has no name")
            best = np.sort(np.argsort(-scores.astype(np.float64), kind="stable")[:_MOST_BOXES])
            in_world = _in_world(transform_boxes(boxes[best], np.linalg.inv(frame.matrix)), pose @ frame.matrix)
            records = [
                {
                    "sample_token": token,
                    **{name: values[row] for name, values in in_world.items()},
                    "detection_name": (name := names[labels[place]]),
                    "detection_score": float(scores[place]),
                    "attribute_name": _ATTRIBUTES.get(name, ("", ""))[_moves(*in_world["velocity"][row])],
                }
                for row, place in enumerate(best.tolist())
            ]
            self._results.append((token, msgspec.json.encode(records)))

    def _document(self, results: dict[str, bytes]) -> Any:
        return {"meta": self._meta, "results": {token: msgspec.Raw(results[token]) for token in sorted(results)}}


def _moves(x: float, y: float) -> bool:
    return x * x + y * y > _LEAST_SPEED**2


def _in_world(boxes: Array, pose: Array) -> dict[str, list[list[float]]]:
    """Under the devkit's names. Boxes stand upright there too."""
    boxes, to_level = boxes.astype(np.float64), np.linalg.inv(pose[:2, :2])
    centres = boxes[:, :3] + boxes[:, 5:6] * (0, 0, 0.5)
    # The source drops the height that a level direction has in the LiDAR's tilted frame. This undoes that exactly.
    x, y = (np.stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])], 1) @ to_level).T
    halves, zeros = np.arctan2(y, x) / 2, np.zeros(len(boxes))
    return {
        "translation": (centres @ pose[:3, :3].T + pose[:3, 3]).tolist(),
        "size": boxes[:, [4, 3, 5]].tolist(),
        "rotation": np.stack([np.cos(halves), zeros, zeros, np.sin(halves)], 1).tolist(),
        "velocity": (boxes[:, 7:] @ to_level if boxes.shape[1] == 9 else np.zeros((len(boxes), 2))).tolist(),
    }


class NuscenesLidarseg(_Submission):
    """Writes each key frame's point classes into a folder that nuScenes' lidarseg benchmark takes.

    Args:
        pipe: From `sources.nuscenes(lidarseg=True)`, with its default classes.
        split: The benchmark's name for it, such as "val" or "test".
        fill: The class, from 1 to 16, of points that the pipe dropped. Without it, they are an error.
        class_names, uses, overwrite: As in `Nuscenes`.
    """

    def __init__(
        self,
        pipe: Pipe[Any],
        folder: PathLike,
        split: str,
        *,
        fill: int | None = None,
        class_names: Sequence[str] | None = None,
        uses: Sequence[str] = ("lidar",),
        overwrite: bool = False,
    ) -> None:
        option("split", split, ("train", "val", "test", "mini_train", "mini_val"))
        super().__init__(pipe, os.path.join(absolute(folder), split, "submission.json"), class_names, uses, overwrite)
        self._folder = os.path.join(absolute(folder), "lidarseg", split)
        self._fill = 0 if fill is None else option("fill", integer("fill", fill), range(1, _LIDARSEG_CLASSES + 1))
        if (self._classes.number, self._classes.ignore_index) != (_LIDARSEG_CLASSES + 1, 0):
            raise ValueError("the benchmark takes the classes of sources.nuscenes(lidarseg=True), without class_names")
        known = self._classes.names or ()
        self._ids = torch.tensor([known.index(option("class_names", name, known)) for name in self._names])

    def add(self, batch: Batch, prediction: Tensor, *, per: Literal["voxel", "point"] | None = None) -> None:
        """Take a row for each of the batch's voxels or points, as `Batch.restore_points` does. Fillers are left out.

        Args:
            prediction: (N,) classes from 1 to 16; or logits, of which the last 16 of 16 or 17 columns count.
                With `class_names`, classes and columns are places in that list.
        """
        tokens = self._extra(batch, "scan_token")
        restored = batch.restore_points(self._benchmark_ids(prediction), per=per, fill=self._fill)
        for token, classes, is_filler in zip(tokens, restored, batch.is_filler.tolist(), strict=True):
            if is_filler:
                continue
            if not classes.all():
                raise ValueError(f"the pipe dropped points of the scan {token!r}, which all need a class; give fill=")
            if not token.replace("-", "").replace("_", "").isalnum():
                raise ValueError(f"the scan's token {token!r} cannot name a file")
            path = os.path.join(self._folder, f"{token}_lidarseg.bin")
            write_whole(path, to_numpy(classes).astype(np.uint8).tobytes(), self._overwrites)
            self._results.append((token, b""))

    def _benchmark_ids(self, prediction: Tensor) -> Tensor:
        """(N,) from 1 to 16. The ignored class, 0, is never predicted."""
        ids = self._ids.to(prediction.device)
        scored = ids.nonzero()[:, 0]
        if prediction.shape[1:] in ((len(ids),), (len(scored),)):
            return ids[scored][(prediction[:, scored] if prediction.shape[1] == len(ids) else prediction).argmax(1)]
        if prediction.ndim != 1 or prediction.is_floating_point() or not torch.isin(prediction.long(), scored).all():
            shapes = " or ".join(f"(N, {count})" for count in sorted({len(scored), len(ids)}))
            raise ValueError(f"the benchmark takes (N,) of the classes {scored.tolist()}, or logits of {shapes}")
        return ids[prediction.long()]

    def _document(self, results: dict[str, bytes]) -> Any:
        return {"meta": self._meta}
