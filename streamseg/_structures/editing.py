"""What users do to a sample: its fields are checked as they come in, and then against one another."""

import os
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from streamseg._arguments import integer, number
from streamseg._fields.arrays import as_array, as_image, as_label_map, read_only
from streamseg._fields.cloud_batches import calibrated_matrix
from streamseg._fields.cloud_edits import CLOUD_PARTS, checked_points, edited, rows_chosen
from streamseg._fields.field import Field
from streamseg._fields.image import Image
from streamseg._fields.instances import Instances, Instances3d, is_renumbered, objects_of
from streamseg._fields.label_map import LabelMap
from streamseg._fields.patch_mask import PatchMask
from streamseg._fields.targets import Targets
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster

if TYPE_CHECKING:
    from streamseg._structures.sample import Sample

_SPATIAL = CLOUD_PARTS | {"image", "semantic", "instances"}


def replaced(old: "Sample", given: Mapping[str, Any]) -> "Sample":
    new = _with_plain_values(old, given)
    if is_spatial := bool(given.keys() & _SPATIAL):
        old.require_decoded("pixels or objects to replace")
    if old.views and "views" not in given:
        has_new_field = any(isinstance(v, Field) and v is not old.extras.get(name) for name, v in new.extras.items())
        if is_spatial or has_new_field:
            raise ValueError("the sample's views would keep their old pixels; replace views, or map before views()")
        if classes := {name: given[name] for name in ("label", "label_weights") if name in given}:
            new = new.with_views([_following_its_sample(view, old, classes) for view in old.views])
    if "image" in given:
        value, image = given["image"], old.fields.get("image")
        if value is not None:
            value = image.with_array(value) if image else Image(SmoothRaster(as_image("image", value)))
        new = new.with_field("image", value)
    if "semantic" in given:
        new = _with_label_map(new, old.geometry, given["semantic"])
    if "instances" in given:
        value = given["instances"]
        is_sound = isinstance(value, Instances) and not isinstance(value, Instances3d)
        if value is not None and not (is_sound and isinstance(value.boxes, np.ndarray)):
            raise TypeError(f"instances must be ss.Instances(boxes, labels, ...) of NumPy arrays, got {value!r:.60}")
        if value is not None and old.identity.category_ids:
            new = _noting_new_classes(new, old.instances, value)
        new = new.with_field("instances", None if value is None else objects_of(value))
    if "patch_mask" in given:
        new = new.with_field(
            "patch_mask", None if given["patch_mask"] is None else PatchMask.checked(given["patch_mask"])
        )
    new = _on_one_canvas(new)
    if old.geometry and new.geometry and (before := old.geometry.shape) != new.geometry.shape:
        for name, field in new.each_field():
            is_stale = name.partition("[")[0] not in given and (name == "instances" or name not in new.fields)
            if is_stale and field.point_count is None and not isinstance(field, Targets):
                problem = f"its size changed from {before} to {new.geometry.shape}"
                raise old.error(f"{problem}, so replace its {name} at the same time")
    return _with_cloud_parts(new, old, given) if given.keys() & CLOUD_PARTS else _with_aligned_rows(new)


def _following_its_sample(view: "Sample", old: "Sample", classes: Mapping[str, Any]) -> "Sample":
    """A view that was given a label of its own keeps it. One that was mixed by itself cannot follow, and raises."""
    if view.label != old.label:
        return view
    if view.label_weights == old.label_weights:
        return replaced(view, classes)
    return view if (label := classes.get("label", old.label)) == old.label else replaced(view, {"label": label})


def _noting_new_classes(sample: "Sample", before: Instances | None, after: Instances) -> "Sample":
    return sample.identified(is_renumbered=True) if before is not None and is_renumbered(before, after) else sample


def consistent(sample: "Sample") -> "Sample":
    return _with_aligned_rows(_on_one_canvas(sample))


def _with_plain_values(sample: "Sample", given: Mapping[str, Any]) -> "Sample":
    identity = {name: given[name] for name in ("key", "path", "index") if name in given}
    if not isinstance(identity.get("key", ""), str):
        raise TypeError(f"key must be a string, got {given['key']!r}")
    if identity.get("path") is not None:
        identity["path"] = os.fspath(identity["path"])
    if (index := identity.get("index")) is not None:
        if isinstance(index, bool) or not isinstance(index, Integral):
            raise TypeError(f"index must be an integer, got {index!r:.60}")
        identity["index"] = int(index)
    sample = sample.identified(**identity) if identity else sample
    if "label" in given or "pseudo_labels" in given:
        label, targets = given.get("label", sample.label), given.get("pseudo_labels", sample.pseudo_labels)
        label = label.item() if getattr(label, "shape", None) == () else label
        if not isinstance(label, Integral | None):
            others = "a label map is `semantic`, and several classes or numbers are an extra of the kind ss.Targets"
            raise TypeError(f"label must be an integer class, got {label!r:.60}; {others}")
        named = _named("pseudo_labels", "numbers or arrays", targets).items()
        arrays = {name: read_only(as_array(f"pseudo_labels[{name!r}]", value)) for name, value in named}
        sample = sample.with_targets(None if label is None else int(label), arrays)
    if "label_weights" in given:
        sample = sample.with_weights(_checked_weights(sample.label, given["label_weights"]))
    elif "label" in given and sample.is_mixed:
        raise ValueError(
            f"{sample.key!r} is a mix of classes, so give label_weights= too, or change label before mixing"
        )
    if "extras" in given:
        sample = sample.with_only_extras(_named("extras", "values", given["extras"]))
    return sample.with_views(given["views"]) if "views" in given else sample


def _checked_weights(label: int | None, given: Any) -> dict[int, float]:
    if not isinstance(given, Mapping) or (given and label is None):
        raise TypeError(f"label_weights must map classes to weights, beside a label, got {given!r:.60}")
    return {integer("label_weights", own, 0): number("label_weights", weight, 0) for own, weight in given.items()}


def _named(argument: str, values: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{argument} must map names to {values}, got {given!r:.60}")
    return given


def _with_label_map(sample: "Sample", geometry: Geometry | None, value: Any) -> "Sample":
    if value is None:
        return sample.with_field("semantic", None).with_original(None)
    ids = as_label_map(value, sample.ignore_index)
    if geometry is not None and geometry.shape == ids.shape and geometry.is_padded:
        ids = np.where(geometry.padding(), ids.dtype.type(sample.ignore_index), ids)
    is_original = geometry is None or (geometry.is_restorable and not geometry.moves)  # else that one is stale now
    sample = sample.with_field("semantic", LabelMap(NearestRaster(ids, sample.ignore_index)))
    return sample.with_original(ids if is_original else None)


def _on_one_canvas(sample: "Sample") -> "Sample":
    shapes = {name: tuple(shape) for name, field in sample.each_field() if (shape := field.canvas_shape)}
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise sample.error(f"{found}; expected one (height, width), so give all spatial fields the new size at once")
    common: Any = next(iter(shapes.values()), None)
    if common is None or sample.geometry is None:
        return sample.with_geometry(common and Geometry.of(common))
    if common == sample.geometry.shape:
        return sample
    return sample.with_geometry(sample.geometry.restarted(common)).with_original(None)


def _with_aligned_rows(sample: "Sample") -> "Sample":
    """A listed sample's extras may come before its cloud and its objects."""
    for name, field in sample.each_field() if sample.decoder is None else ():
        for count, owner, unit in (("point_count", "cloud", "points"), ("object_count", "instances", "objects")):
            own, expected = getattr(field, count), getattr(sample.fields.get(owner), count, 0)
            if own is not None and own != expected:
                problem = f"{name} has {own} rows, but the sample has {expected} {unit}"
                raise sample.error(problem, f"choose among them with sample.select_{unit}, which keeps all aligned")
    return sample


def _with_cloud_parts(new: "Sample", old: "Sample", given: Mapping[str, Any]) -> "Sample":
    parts = {name: given[name] for name in given.keys() & CLOUD_PARTS}
    if parts.get("points") is not None:
        parts["points"] = checked_points(parts["points"])
        new = _following_a_new_order(new, old, parts) if "cloud" in old.fields else new
    matrix = None if parts.get("lidar_to_image") is None else calibrated_matrix(new.key, new.geometry)
    cloud = edited(new.fields.get("cloud"), parts, matrix)
    new = _with_aligned_rows(new.with_field("cloud", cloud))
    if parts.get("instances3d") is not None and cloud is not None and cloud.provenance.class_names:
        new = _noting_new_classes(new, old.instances3d, parts["instances3d"])
    return new if cloud is None else new.with_cloud(cloud)


def _following_a_new_order(new: "Sample", old: "Sample", parts: dict[str, Any]) -> "Sample":
    """If the new points are the old ones at other places, all that the user did not replace goes with them."""
    if (rows := rows_chosen(old.points, parts["points"])) is None:
        return new
    if (labels := old.point_labels) is not None:
        if "point_labels" not in parts:  # a symmetric cloud that was mirrored looks just the same
            raise ValueError(
                f"the new points of {old.key!r} are the old ones in another order, and their labels would stay behind; "
                "reorder them with sample.select_points, or give point_labels= too if they have moved"
            )
        if np.array_equal(parts["point_labels"], labels[rows]):
            del parts["point_labels"]
        elif np.array_equal(parts["point_labels"], labels):
            return new
    kept = {name: value for name, value in new.extras.items() if value is old.extras.get(name)}
    following = new.with_only_extras(kept).chosen_points(rows)
    return following.with_only_extras({**new.extras, **following.extras})
