"""One sample made of several. Each field joins its like; the leading sample gives the identity and plain extras."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamseg._fields.field import Field, Refusal
from streamseg._fields.targets import Targets, mixed_targets
from streamseg._rendering.box import Box
from streamseg._rendering.geometry import Geometry, Voids
from streamseg._rendering.limits import require_renderable
from streamseg._rendering.moves import Window
from streamseg._structures.unmarked import refuse_pixels, refuse_rows
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._structures.sample import Sample


def joined(sample: "Sample", partner: "Sample", where: Any) -> "Sample":
    _require_alike([sample, partner])
    geometry, mask, shares = sample.geometry, None if where is None else np.asarray(where), (1.0, 1.0)
    if geometry is not None:
        if mask is None or mask.dtype != np.bool_ or not mask.shape == geometry.shape == partner.canvas().shape:
            raise ValueError(f"join needs where= as booleans of the shape {geometry.shape}, and a partner of that size")
        padding = None
        if geometry.is_padded or partner.canvas().is_padded:
            np.copyto(padding := geometry.padding(), partner.canvas().padding(), where=mask)
        geometry = geometry.restarted(geometry.shape, padding)
        if gaps := _without_data([sample, partner]):
            geometry = _with_voids(geometry, np.where(mask, gaps[1], gaps[0]))
        if sample.label is not None or any(isinstance(field, Targets) for _, field in sample.each_field()):
            own, its = (np.count_nonzero(part if padding is None else part & ~padding) for part in (~mask, mask))
            shares = int(own), int(its)
    mixed = _merged([sample, partner], lambda fields: fields[0].joined(fields[1], mask), geometry, shares)
    return mixed.after_losses(sample)


def blended(sample: "Sample", partner: "Sample", share: float) -> "Sample":
    _require_alike([sample, partner])
    if (geometry := sample.canvas()).shape != partner.canvas().shape:
        raise ValueError(f"blend needs a partner of the shape {geometry.shape}, got {partner.canvas().shape}")
    padding, shares = None, (1 - share, share)
    if geometry.is_padded or partner.canvas().is_padded:
        own, its = geometry.padding(), partner.canvas().padding()
        padding = own & its
        if "semantic" in sample.fields:  # where one image is alone, there is nothing to disagree with
            sample, partner = _labelled_like(sample, partner, own), _labelled_like(partner, sample, its)
    geometry = geometry.restarted(geometry.shape, padding)
    if gaps := _without_data([sample, partner]):  # a share of nodata spoils a pixel, and one of padding does not
        voids = [own & ~one.canvas().padding() for own, one in zip(gaps, (sample, partner), strict=True)]
        geometry = _with_voids(geometry, voids[0] | voids[1] | geometry.padding())
    return _merged([sample, partner], lambda fields: fields[0].blended(fields[1], share), geometry, shares)


def _labelled_like(sample: "Sample", other: "Sample", where: Array) -> "Sample":
    return sample.changed(lambda f: f.joined(other.fields["semantic"], where) if f is sample.fields["semantic"] else f)


def assembled(
    samples: Sequence["Sample"], corners: Sequence[tuple[int, int]], shape: Shape, fill: tuple[float, ...]
) -> "Sample":
    """Each with its (top, left) corner on a new canvas. They may stick out of it, but not lie on one another."""
    _require_alike(samples)
    require_renderable(shape, samples[0].canvas().original)
    placed, boxes = [], []
    for sample, (top, left) in zip(samples, corners, strict=True):
        own = sample.canvas().shape
        placed.append(sample.moved(window := Window(own, shape, -top, -left, fill)))
        boxes.append(window.moved_box(Box(0, 0, *own)))
    padding: Array | tuple[Box, ...]
    if len(padding := tuple(filter(None, (one.canvas().real for one in placed)))) == len(placed):
        shares = [(box.bottom - box.top) * (box.right - box.left) for box in padding]
    else:
        each = [one.canvas().padding() for one in placed]
        padding, shares = np.logical_and.reduce(each), [own.size - int(np.count_nonzero(own)) for own in each]
    geometry = Geometry(samples[0].canvas().original, shape, None, (), False, padding)
    if gaps := _without_data(placed):
        geometry = _with_voids(geometry, np.logical_and.reduce(gaps))
    return _merged(placed, lambda fields: type(fields[0]).assembled(fields, boxes, shape, fill), geometry, shares)


def as_donor(partner: "Sample") -> "Sample":
    """For a partner of which only some objects or points are taken, so that what it has dropped does not count."""
    return partner.with_dropped(**{cause: -count for cause, count in partner.dropped.items()})


def _without_data(samples: Sequence["Sample"]) -> list[Array]:
    """Each one's padding and voids, (H, W) bool; or nothing, if their padding alone says as much."""
    for sample in samples:
        if (voids := sample.canvas().voids) is not None and not voids.are_padding:
            canvases = [one.canvas() for one in samples]
            return [own.padding() if (gaps := own.without_data()) is None else gaps for own in canvases]
    return []


def _with_voids(geometry: Geometry, marks: Array) -> Geometry:
    return geometry._replace(voids=Voids(marks.view(np.uint8), are_padding=False))


def _require_alike(samples: Sequence["Sample"]) -> None:
    def contents(sample: "Sample") -> set[str]:
        sample.require_decoded("fields to join")
        if sample.views or sample.pseudo_labels:
            raise ValueError(f"{sample.key!r} has views or pseudo-labels, which cannot be mixed; make them afterwards")
        fields = {f"{name} ({type(field).__name__})" for name, field in sample.each_field()}
        return fields | ({"label"} if sample.label is not None else set())

    own = contents(samples[0])
    for partner in samples[1:]:
        if different := own ^ contents(partner):
            raise ValueError(
                f"only one of {samples[0].key!r} and its partner {partner.key!r} has {min(different)}; "
                "give both the same fields"
            )


def _merged(
    samples: Sequence["Sample"], merge: Callable[[list[Any]], Field], geometry: Geometry | None, shares: Sequence[float]
) -> "Sample":
    """`shares`, in any unit, weigh the samples' classes and targets. Padding has none."""
    sample, each = samples[0], [dict(one.each_field()) for one in samples]
    in_turn = iter(each[0])
    checks = [refuse_pixels(geometry.shape)] if geometry else []
    checks += [refuse_rows(len(sample.points))] if "cloud" in sample.fields else []

    def merged(_: Field) -> Field:
        if (name := next(in_turn)) == "cloud" and geometry is not None and sample.lidar_to_image is not None:
            raise Refusal("has a camera, which cannot fit an image that is made of several")
        alike = [fields[name] for fields in each]
        return mixed_targets(alike, shares) if isinstance(alike[0], Targets) else merge(alike)

    def check(name: str, value: Any) -> None:
        for refuse in checks:
            refuse(name, value)

    result = sample.changed(merged, check).with_geometry(geometry).with_original(None)
    for partner in samples[1:]:
        result = result.with_dropped(**partner.dropped)
    if sample.label is None or not (total := sum(shares)):
        return result
    weights = Counter[int]()
    for one, share in zip(samples, shares, strict=True):
        weights.update({label: weight * share / total for label, weight in one.label_weights.items() if share})
    return result.with_weights(weights)
