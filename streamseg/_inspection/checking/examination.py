"""Looking at one sample, in a worker."""

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.picture import Picture
from streamseg._formats.witness import Witness, witnessed
from streamseg._inspection.checking.boxes import box_problems
from streamseg._inspection.checking.label_maps import StoredLabel, count_values
from streamseg._inspection.checking.report import Finding, counted, from_error, from_warning
from streamseg._steps.decode import Decode
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_ROWS_AT_ONCE = 1 << 16


class Moments(NamedTuple):
    """Of each channel: (C,) means, and (C,) sums of squared distances from them."""

    number: int
    mean: Array
    squares: Array

    @staticmethod
    def of(rows: Array) -> "Moments":
        """`rows` is (N, C), with N above 0."""
        import cv2  # slow to import

        if rows.dtype == np.uint8 and rows.shape[1] == 3 and len(rows) < 2**29:
            mean, deviation = cv2.meanStdDev(rows[None])
            return Moments(len(rows), mean[:, 0], np.square(deviation[:, 0], dtype=np.float64) * len(rows))
        total = Moments(0, np.zeros(rows.shape[1]), np.zeros(rows.shape[1]))
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = np.array(rows[first : first + _ROWS_AT_ONCE].T, np.float64, order="C")
            total = total.joined(Moments(part.shape[1], part.mean(1), part.var(1) * part.shape[1]))
        return total

    def joined(self, other: "Moments") -> "Moments":
        number, step = self.number + other.number, other.mean - self.mean
        squares = self.squares + other.squares + step * step * (self.number * other.number / number)
        return Moments(number, self.mean + step * (other.number / number), squares)


@dataclass
class Observation:
    """Attributes:
    channels: For "image" and "cloud", their kind, and their moments.
    classes: For each unit, such as "pixels", the count of each class.
    mapped_ids: The class ids in each kind of label after the user's last map, which no reader has seen.
    """

    path: str = ""
    is_decoded: bool = False
    findings: list[Finding] = field(default_factory=list)
    labels: list[StoredLabel] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    channels: dict[str, tuple[str, Moments]] = field(default_factory=dict)
    classes: dict[str, dict[int, int]] = field(default_factory=dict)
    mapped_ids: dict[str, list[int]] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)

    def warn(self, kind: str, problem: str, fix: str, path: str | None = None) -> None:
        self.findings.append(Finding("warning", kind, path or self.path, problem, fix))


class Examiner:
    """It measures each field as `decode` or a map first gives it, and lets the pipe's other steps try the sample."""

    def __init__(self, chain: Chain) -> None:
        self._decode = next((step for step in chain.all_steps() if step.reads_files), Decode())
        self._before, after = chain.cut_after_decode()
        if not self._before.steps:  # without a decode, it may be the maps that read the files
            self._before = Chain(tuple(takewhile(lambda step: step.is_map, after.steps)), after.earlier)
            after = Chain(after.steps[len(self._before.steps) :], after.earlier + self._before.steps)
        self._after = [Chain((step,), after.earlier + after.steps[:at]) for at, step in enumerate(after.steps)]

    def __call__(self, read: Callable[[], Any], name: str) -> Observation:
        """`name` stands for the sample until it is read."""
        seen = Observation(name)
        with witnessed() as witness:
            try:
                self._examine(read(), witness, seen)
            except DataError as error:
                seen.findings.append(from_error(error))
            except _NoSample:
                raise
            except Exception as error:  # one odd file must not cost the findings of a million others
                problem = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
                seen.findings.append(Finding("error", "failure", seen.path, problem, "correct the file or the pipe"))
        seen.findings += [*map(from_error, witness.errors), *(from_warning(w, seen.path) for w in witness.warnings)]
        seen.labels = list(filter(None, (StoredLabel.of(*label) for label in witness.labels)))
        return seen

    def _examine(self, listed: Any, witness: Witness, seen: Observation) -> None:
        if isinstance(listed, Sample):
            seen.path = listed.path or listed.key
        occasion = Occasion(f"check\0{listed.key if isinstance(listed, Sample) else seen.path}")
        value = self._before.run(listed, occasion)
        sample = self._decode.run(_checked(value if isinstance(value, Sample) else listed), occasion)
        seen.is_decoded, measured = True, set(sample.fields)
        seen.dropped.update(sample.dropped)
        _measure(sample, measured, witness, seen)
        value = sample if isinstance(value, Sample) else value
        seen.mapped_ids = _class_ids(sample) if self._before.has_user_code else {}
        for chain in self._after:
            value = chain.run(value, occasion)
            if chain.has_user_code and isinstance(value, Sample) and not value.views:
                _measure(value, value.fields.keys() - measured, witness, seen)
                measured |= value.fields.keys()
                seen.mapped_ids = _class_ids(value)
        for view in (value.views or (value,)) if isinstance(value, Sample) else ():
            _voxelize(view, seen)


class _NoSample(TypeError):
    pass


def _checked(value: Any) -> Sample:
    if not isinstance(value, Sample):
        raise _NoSample(f"check takes a pipe of ss.Sample, but it yields a {type(value).__name__}")
    return value


def _class_ids(sample: Sample) -> dict[str, list[int]]:
    """Those that are not ignored."""
    dense = {"label map": sample.semantic, "point labels": sample.point_labels}
    ids = {what: count_values(own).keys() - {sample.ignore_index} for what, own in dense.items() if own is not None}
    objects = {"objects": sample.instances, "3D objects": sample.instances3d}
    ids |= {what: set(own.labels.tolist()) for what, own in objects.items() if own is not None}
    return {what: sorted(own) for what, own in ids.items()}


def _measure(sample: Sample, fields: Set[str], witness: Witness, seen: Observation) -> None:
    if sample.geometry is not None and "height" not in seen.sizes:
        seen.sizes["height"], seen.sizes["width"] = sample.geometry.shape
        _orientation(
            sample, sample.identity.tile.whole_shape if sample.identity.tile else sample.geometry.shape, witness, seen
        )
    if "image" in fields and (image := sample.image) is not None:
        _image(image, _voids(sample, witness), seen)
    if "semantic" in fields and (semantic := sample.semantic) is not None:
        seen.classes["pixels"] = counts = count_values(semantic)
        if not (witness.labels or witness.objects or sample.identity.tile):  # it was built from arrays
            witness.labels.append((seen.path, Picture(semantic[..., None]), None))
        if counts.keys() == {sample.ignore_index} and sample.identity.tile is None:
            path = witness.labels[0][0] if witness.labels else None
            fix = "label or remove it, or correct label_map; a batch of such samples has no loss"
            seen.warn("empty_label", "every pixel is ignored", fix, path)
    if sample.label is not None:
        seen.classes.setdefault("samples", {sample.label: 1})
    if "instances" in fields and (instances := sample.instances) is not None:
        seen.sizes["objects"], seen.classes["objects"] = len(instances), count_values(instances.labels)
        for kind, problem, fix in box_problems(sample, witness):
            seen.warn(kind, problem, fix)
    if "cloud" in fields and sample.points is not None:
        _cloud(sample, seen)


def _voids(sample: Sample, witness: Witness) -> Array | None:
    """(H, W) bool: the pixels that the image's file marks as without data."""
    picture = next((picture for path, picture in witness.pictures if path == sample.path), None)
    if picture is None or picture.voids() is None:
        return None
    shape = sample.canvas().shape
    fitting = (own.voids() for own in (picture.upright(), picture) if own.pixels.shape[:2] == shape)
    return next(fitting, None)


def _image(image: Array, voids: Array | None, seen: Observation) -> None:
    rows = image.reshape(-1, image.shape[2])
    if rows.dtype.kind == "f" and not (is_finite := np.asarray(np.isfinite(rows).all(1))).all():
        problem = f"{counted(int((~is_finite).sum()), 'pixel')} of NaN or infinity would spread through the network"
        seen.warn("not_finite", problem, "replace them in the file, or with np.nan_to_num in a map")
        voids = ~is_finite if voids is None else voids.ravel() | ~is_finite
    rows = rows if voids is None else rows[~voids.ravel()]
    if len(rows):
        seen.channels["image"] = f"{counted(rows.shape[1], 'channel')} of {rows.dtype}", Moments.of(rows)


def _orientation(sample: Sample, shape: Shape, witness: Witness, seen: Observation) -> None:
    """A quarter turn of an oblong image shows in the sizes, which the reader compares. Other turns do not."""
    turns = [picture.orientation for _, picture in witness.pictures]
    has_targets = "semantic" in sample.fields or bool(sample.instances)
    if not turns or not has_targets or (len(turns) > 1 and len(set(turns)) == 1):
        return
    for (path, _), orientation in zip(witness.pictures, turns, strict=True):
        if orientation in (2, 3, 4) or (orientation > 4 and shape[0] == shape[1]):
            problem = f"it has EXIF orientation {orientation}, and no size tells in which frame it was labelled"
            fix = "look at it with its labels, and choose decode(exif='apply') or decode(exif='ignore')"
            seen.warn("exif", problem, fix, path)


def _cloud(sample: Sample, seen: Observation) -> None:
    points = sample.points
    seen.sizes["points"] = len(points)
    if count := sample.dropped.get("not_finite"):
        problem = f"{count:,} of its {count + len(points):,} points hold NaN or infinity, and are left out"
        seen.warn("not_finite", problem, "remove them from the file, unless they are a scanner's missed returns")
    if len(points):
        seen.channels["cloud"] = f"columns {', '.join(sample.columns or ())}", Moments.of(points)
    else:
        seen.warn("empty_cloud", "it has no points", "replace or remove the file")
    if sample.point_labels is not None:
        seen.classes["points"] = count_values(sample.point_labels)
    if sample.instances3d is not None:
        seen.sizes["3D objects"] = len(sample.instances3d)
        seen.classes["3D objects"] = count_values(sample.instances3d.labels)


def _voxelize(sample: Sample, seen: Observation) -> None:
    if "cloud" not in sample.fields or (grid := sample.fields["cloud"].grid) is None:
        return
    points = sample.points
    keys, outside, refused = grid.assign(points, voxel_of := np.empty(len(points), np.int32))
    full = 0 if grid.is_dynamic else int((np.bincount(voxel_of[voxel_of >= 0]) - grid.max_points).clip(0).sum())
    seen.dropped += Counter(out_of_range=outside, too_many_voxels=refused, voxel_full=full)
    seen.sizes["voxels"] = needed = len(keys)
    if refused:
        seen.sizes["voxels"] = needed = len(grid._replace(max_voxels=-1).assign(points, voxel_of)[0])
        problem = f"it fills {needed:,} voxels, past max_voxels={grid.max_voxels}, so {refused:,} points are left out"
        seen.warn("voxel_overflow", problem, f"raise max_voxels to {needed}, or use larger voxels")
    if len(points) and not needed:
        problem = f"none of its {len(points):,} points lies in point_cloud_range"
        seen.warn("empty_cloud", problem, "correct the range, the units or the origin")
