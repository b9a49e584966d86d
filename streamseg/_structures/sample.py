"""One training example: an identity, a geometry and some fields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, TypedDict, Unpack

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image as Picture

from streamseg._arguments import integer, numbers, probability
from streamseg._errors import DataError
from streamseg._fields.cloud import Cloud
from streamseg._fields.cloud_batches import calibrated_matrix
from streamseg._fields.cloud_edits import with_columns
from streamseg._fields.field import Field, Recolor, Refusal
from streamseg._fields.frames import images_in
from streamseg._fields.image import Image
from streamseg._fields.instances import Instances, Instances3d, viewed
from streamseg._formats.paged import Paged
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.raw_points import largest_of
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Move, moves_of
from streamseg._storage import DIRECT
from streamseg._structures import editing, mixing, pictures
from streamseg._structures.classes import Classes
from streamseg._structures.decoder import DEFAULT_DECODING, Decoder, Decoding
from streamseg._structures.identity import Identity
from streamseg._structures.meta import History, Meta
from streamseg._structures.unmarked import refuse_boxes3d, refuse_pixels, refuse_rows
from streamseg._typing import Array, PathLike

_EMPTY: Mapping[str, Any] = MappingProxyType({})


class SampleFields(TypedDict, total=False):
    key: str
    path: PathLike | None
    image: Array | None
    semantic: Array | None
    instances: Instances | None
    points: Array | None
    point_labels: Array | None
    instances3d: Instances3d | None
    lidar_to_image: Array | None
    label: int | None
    label_weights: Mapping[int, float]
    index: int | None
    patch_mask: Array | None
    pseudo_labels: Mapping[str, Any]
    extras: Mapping[str, Any]
    views: Sequence["Sample"]


class Sample:
    """One example. It is immutable, and its arrays are read-only: make a changed copy with `replace`.

    Args:
        key: A name that is unique in its data set. Random draws depend on it.
        path: The file that it came from.
        image: (H, W, C) or (H, W), RGB if it has three channels.
        semantic: (H, W) integer class ids.
        instances: The objects in the image.
        points: (N, F), beginning with x, y, z. Rows that are not finite are dropped and counted.
        point_labels, instances3d: (N,) classes, and the objects in the cloud.
        lidar_to_image: (3, 4), from a point to the image's pixels.
        label: The class of the whole sample.
        index: Its place in its data set. An indexed source sets this.
        patch_mask: (rows, columns) booleans, true on hidden patches.
        pseudo_labels: Numbers or arrays by name: the targets of pretext tasks.
        extras: Anything else, by name. A `Field`, such as `Dense` or `PerPoint`, follows the steps.
        ignore_index: The value in `semantic` for pixels without a class, and for padding.
        decoder: What `decode` runs to read its files. Without one, a sample that has only a `path` to an image or a
            point cloud is read from that.
    """

    # Class-level defaults keep an instance small, which makes each step's copy cheap.
    identity: Identity = Identity()
    geometry: Geometry | None = None
    fields: Mapping[str, Any] = _EMPTY
    """The `Field`s that have properties of their own: image, semantic, instances, cloud and patch_mask."""
    decoder: Decoder | None = None
    dropped: Mapping[str, int] = _EMPTY
    original_semantic: ArrayLike | None = None
    """An array, or what reads it when NumPy asks."""
    classes: Classes = Classes()
    _label: int | None = None
    _weights: Mapping[Any, float] = _EMPTY
    _pseudo_labels: Mapping[str, Array] = _EMPTY
    _extras: Mapping[str, Any] = _EMPTY
    _views: tuple["Sample", ...] = ()

    def __init__(
        self,
        key: str = "",
        *,
        path: PathLike | None = None,
        image: Array | None = None,
        semantic: Array | None = None,
        instances: Instances | None = None,
        points: Array | None = None,
        point_labels: Array | None = None,
        instances3d: Instances3d | None = None,
        lidar_to_image: Array | None = None,
        label: int | None = None,
        index: int | None = None,
        patch_mask: Array | None = None,
        pseudo_labels: Mapping[str, Any] | None = None,
        extras: Mapping[str, Any] | None = None,
        ignore_index: int = 255,
        decoder: Decoder | None = None,
    ) -> None:
        if decoder is not None and not isinstance(decoder, Decoder):
            raise TypeError(f"decoder must be an instance of a subclass of ss.Decoder, got {decoder!r:.60}")
        given: Any = {"image": image, "semantic": semantic, "instances": instances, "points": points, "label": label}
        given |= {"point_labels": point_labels, "instances3d": instances3d, "lidar_to_image": lidar_to_image}
        given |= {"index": index, "patch_mask": patch_mask, "pseudo_labels": pseudo_labels, "extras": extras or None}
        blank = Sample.listed(Identity(ignore_index=integer("ignore_index", ignore_index)))
        built = blank.replace(key=key, path=path, **{name: value for name, value in given.items() if value is not None})
        vars(self).update(vars(built), decoder=decoder)

    @property
    def key(self) -> str:
        """Unique in the data set, and the same wherever the set is stored."""
        return self.identity.key

    @property
    def path(self) -> str | None:
        """The sample's main file, if it has one."""
        return self.identity.path

    @property
    def index(self) -> int | None:
        """Its place in the source's listing, whatever the order and the filters, as memory banks need."""
        return self.identity.index

    @property
    def ignore_index(self) -> int:
        return self.identity.ignore_index

    @property
    def is_filler(self) -> bool:
        """Whether it only evens out the ranks or stands in for a bad sample."""
        return self.identity.is_filler

    @property
    def image(self) -> Array | Any:  # Any stands for None, so that typed code need not test for it each time
        """(H, W, C), or None. Reading it renders any pending work."""
        return (field := self._decoded("image", "image")) and field.array

    @property
    def semantic(self) -> Array | Any:
        """(H, W) integer class ids, or None. Padding holds `ignore_index`."""
        return (field := self._decoded("semantic", "semantic")) and field.array

    @property
    def instances(self) -> Instances | Any:
        """The objects, or None. They can be read before `decode`, so a filter on them keeps the pipe's length."""
        objects = self.fields.get("instances") or (self.decoder and self.decoder.listed_objects(self, DIRECT))
        return objects and viewed(Instances, objects)

    @property
    def points(self) -> Array | Any:
        """(N, F) float32 about `meta.origin`, beginning with x, y, z; or None."""
        return (cloud := self._decoded("cloud", "points")) and cloud.points

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the columns of `points`."""
        return self.fields["cloud"].provenance.columns if "cloud" in self.fields else None

    @property
    def point_labels(self) -> Array | Any:
        """(N,) int64, or None."""
        return (cloud := self._decoded("cloud", "point_labels")) and cloud.per_point.get("labels")

    @property
    def point_instance_ids(self) -> Array | Any:
        """(N,) integers, or None."""
        return (cloud := self._decoded("cloud", "point_instance_ids")) and cloud.per_point.get("instance_ids")

    @property
    def instances3d(self) -> Instances3d | Any:
        """The 3D boxes, or None."""
        return (cloud := self._decoded("cloud", "instances3d")) and cloud.instances

    @property
    def lidar_to_image(self) -> Array | Any:
        """(3, 4) float64: takes a point (x, y, z, 1) as it is now to (u, v, 1) × depth in the image as it is now."""
        if (cloud := self._decoded("cloud", "lidar_to_image")) is None or cloud.provenance.camera is None:
            return None
        return cloud.provenance.lidar_to_image(calibrated_matrix(self.key, self.geometry))

    @property
    def patch_mask(self) -> Array | Any:
        """(rows, columns) bool, true on hidden patches; or None. The grid spans the image."""
        return (field := self.fields.get("patch_mask")) and field.array

    @property
    def label(self) -> int | None:
        """The class of the whole sample."""
        return self._label

    @property
    def label_weights(self) -> Mapping[int, float]:
        """Each class's share of a sample that was mixed with others. Otherwise `label` has all of it."""
        return MappingProxyType(self._weights or ({} if self._label is None else {self._label: 1.0}))

    @property
    def pseudo_labels(self) -> Mapping[str, Array]:
        """The targets of pretext tasks, by name. They do not follow the geometry."""
        return MappingProxyType(self._pseudo_labels)

    @property
    def extras(self) -> Mapping[str, Any]:
        """The user's own fields, by name."""
        return MappingProxyType(self._extras)

    @property
    def views(self) -> tuple["Sample", ...]:
        """The samples that `Pipe.views` made from this one."""
        return self._views

    @property
    def meta(self) -> Meta:
        """Its sizes, scales, flip and matrix so far."""
        return self.history().meta()

    def replace(self, **fields: Unpack[SampleFields]) -> "Sample":
        """A copy with other values for any of the constructor's fields, or for `views` or `label_weights`.

        Arrays of the same height and width keep the geometry and the padding. Another size must replace every spatial
        field, and predictions can then no longer be restored. As many points are taken to be the same ones, moved.
        Labelled points that were only reordered are refused: use `select_points` for that.
        """
        if unknown := fields.keys() - SampleFields.__annotations__.keys():
            raise TypeError(f"Sample has no field {min(unknown)!r} to replace; keep your own fields in extras")
        if not all(isinstance(view, Sample) for view in fields.get("views", ())):
            raise TypeError("views must hold Samples")
        return editing.replaced(self, fields)

    def with_extras(self, **extras: Any) -> "Sample":
        """A copy with these extras added to those that it has. One of the same name is replaced."""
        return self.replace(extras={**self._extras, **extras})

    def with_columns(self, **columns: Any) -> "Sample":
        """A copy whose `points` have these columns too, each (N,) numbers or one. A column of that name is replaced."""
        self._require_no_views("with_columns")
        return self.with_cloud(with_columns(self.movable_cloud(), columns))

    def warp(
        self, matrix: Any, *, height: int | None = None, width: int | None = None, fill: float | Sequence[float] = 0
    ) -> "Sample":
        """A copy with every spatial field moved by an affine matrix, as our own geometric steps move them.

        The work is only recorded, what enters from outside is padding, and predictions can be restored.

        Args:
            matrix: (2, 3) or (3, 3). It takes (x, y, 1) now to (x, y) afterwards; pixel i spans i to i + 1.
                `[[1, 0, -left], [0, 1, -top]]` is a crop.
            height, width: The new canvas. By default it keeps its size.
            fill: The image's padding, as in `Pipe.pad`.
        """
        self._require_no_views("warp")
        before, colour = self.canvas().shape, self.checked_fill(numbers("fill", fill))
        rows = before[0] if height is None else integer("height", height, 1)
        columns = before[1] if width is None else integer("width", width, 1)
        sample = self
        for move in moves_of(matrix, before, (rows, columns), colour):
            sample = sample.moved(move)
        return sample

    def select_points(self, index: Any) -> "Sample":
        """A copy with some of the points, by a slice, integers or booleans, or with all in another order.

        Labels and `PerPoint` extras follow, and predictions can be restored.
        """
        self._require_no_views("select_points")
        return self.chosen_points(np.arange(self.movable_cloud().point_count)[index].reshape(-1))

    def select_objects(self, index: Any) -> "Sample":
        """A copy with some of `instances`, by a slice, integers or booleans. Fields with a row for each follow."""
        self._require_no_views("select_objects")
        if (objects := self._decoded("instances", "objects to choose from")) is None:
            raise ValueError(f"sample {self.key!r} has no instances to choose from")
        return self.chosen_objects(np.arange(objects.object_count)[index].reshape(-1))

    def join(self, partner: "Sample", where: Any = None) -> "Sample":
        """A copy with a partner's pixels, labels, objects and points joined to its own, as in CutMix.

        Both must have the same fields. Their classes are mixed in `label_weights`, by the pixels that each keeps.
        Predictions on its pixels cannot be restored.

        Args:
            where: (H, W) bool, true where the partner's pixels are taken. Objects are cut to what is still seen of
                them. Point clouds need none, since all the partner's points are added.
        """
        return mixing.joined(self, _checked_partner(partner), where)

    def blend(self, partner: "Sample", share: float) -> "Sample":
        """A copy with a partner's image of the same size mixed in by `share`, from 0 to 1, as in `Pipe.mixup`."""
        return mixing.blended(self, _checked_partner(partner), probability("share", share))

    def show(self, *, size: int = 256, class_names: Sequence[str] | None = None) -> Picture:
        """A picture of all its fields, with a legend. Jupyter displays it, and `.save(file)` writes it.

        Args:
            size: The longer side of each panel, in pixels.
            class_names: By class id. The default is the source's.
        """
        return pictures.picture([self.decoded()], self.classes, size, class_names)

    def _repr_png_(self) -> bytes | None:
        """None leaves Jupyter with the text, for what has nothing to draw without reading a file."""
        return pictures.png(self.show()) if self.decoder is None and (self._views or any(self.each_field())) else None

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Sample is immutable; use sample.replace({name}=...)")

    def __repr__(self) -> str:
        parts = [f"key={self.key!r}", *["not decoded"] * (self.decoder is not None)]
        parts += [f"{'points' if name == 'cloud' else name}={field!r}" for name, field in self.fields.items()]
        others = {"label": self._label, "extras": list(self._extras) or None, "views": len(self._views) or None}
        return (
            f"Sample({', '.join(parts + [f'{name}={value}' for name, value in others.items() if value is not None])})"
        )

    # What follows is for the layers above. It checks no argument, and is not promised to users.

    @staticmethod
    def listed(identity: Identity, decoder: Decoder | None = None) -> "Sample":
        _set_state(sample := _new(Sample), {"identity": identity, "decoder": decoder})
        return sample

    def _with(self, **state: Any) -> "Sample":
        _set_state(sample := _new(Sample), self.__dict__ | state)
        return sample

    def identified(self, **changes: Any) -> "Sample":
        return self._with(identity=msgspec.structs.replace(self.identity, **changes))

    def reidentified(self, change: Callable[[Identity], Identity]) -> "Sample":
        """Its views too."""
        return self._with(
            identity=change(self.identity), _views=tuple(view.reidentified(change) for view in self._views)
        )

    def as_filler(self) -> "Sample":
        return self.reidentified(lambda identity: msgspec.structs.replace(identity, is_filler=True))

    def with_classes(self, classes: Classes) -> "Sample":
        return self._with(classes=classes, _views=tuple(view.with_classes(classes) for view in self._views))

    def with_decoder(self, decoder: Decoder | None) -> "Sample":
        return self._with(decoder=decoder)

    def with_geometry(self, geometry: Geometry | None) -> "Sample":
        return self._with(geometry=geometry)

    def with_original(self, semantic: ArrayLike | None) -> "Sample":
        return self._with(original_semantic=semantic)

    def with_views(self, views: Sequence["Sample"]) -> "Sample":
        return self._with(_views=tuple(views))

    def with_targets(self, label: int | None, pseudo_labels: Mapping[str, Array]) -> "Sample":
        return self._with(_label=label, _pseudo_labels=dict(pseudo_labels))

    def with_weights(self, weights: Mapping[int, float]) -> "Sample":
        return self._with(_weights=dict(weights))

    @property
    def is_mixed(self) -> bool:
        return bool(self._weights)

    def with_only_extras(self, extras: Mapping[str, Any]) -> "Sample":
        return self._with(_extras=dict(extras))

    def with_field(self, name: str, field: Field | None) -> "Sample":
        """None removes it. The first field with pixels starts the geometry."""
        if field is None:
            return self._with(fields={other: kept for other, kept in self.fields.items() if other != name})
        if self.geometry is None and (shape := field.canvas_shape):
            return self._with(fields={**self.fields, name: field}, geometry=Geometry.of(shape))
        return self._with(fields={**self.fields, name: field})

    def with_dropped(self, **counts: int) -> "Sample":
        if not any(counts.values()):
            return self
        added = {cause: self.dropped.get(cause, 0) + count for cause, count in counts.items() if count}
        return self._with(dropped={**self.dropped, **added})

    def with_cloud(self, cloud: Cloud) -> "Sample":
        """Without its points that are not finite."""
        sample = self.with_field("cloud", cloud)
        if largest_of(cloud.points) < np.inf:
            return sample
        return sample.chosen_points(np.flatnonzero(np.isfinite(cloud.points).all(1)), "not_finite")

    @phased
    def decoded(self, decoding: Decoding = DEFAULT_DECODING) -> Phases["Sample"]:
        if self.decoder is None:
            return self
        sample = yield from phases_of(self.decoder.decode)(self._with(decoder=None), decoding)
        if not isinstance(sample, Sample):
            raise TypeError(f"{type(self.decoder).__name__}.decode must return the sample, got {sample!r:.60}")
        return editing.consistent(sample) if self._extras else sample

    def each_field(self) -> Iterable[tuple[str, Field]]:
        """Its own and those among the extras, each with its name for messages."""
        if not self._extras:
            return self.fields.items()
        extras = [(f"extras[{name!r}]", value) for name, value in self._extras.items() if isinstance(value, Field)]
        return [*self.fields.items(), *extras]

    def changed(self, change: Callable[[Any], Field], check: Callable[[str, Any], None] | None = None) -> "Sample":
        """With `change` applied to each field. `check` may refuse the extras that are none, which stay as they are."""
        fields, name = {}, ""
        try:
            for name, field in self.fields.items():
                fields[name] = change(field)
            if not self._extras:
                return self._with(fields=fields)
            extras = {}
            for own, value in self._extras.items():
                name = f"extras[{own!r}]"
                extras[own] = new = change(value) if isinstance(value, Field) else value
                if isinstance(value, Field) and not isinstance(new, Field):
                    raise Refusal(f"became {new!r:.60}; each method of {type(value).__name__} must return a field")
                if check is not None and not isinstance(value, Field):
                    check(name, value)
        except Refusal as refusal:
            raise ValueError(f"in sample {self.key!r}, {name} {refusal}") from None
        return self._with(fields=fields, _extras=extras)

    def moved(self, move: Move) -> "Sample":
        geometry = self.canvas().moved(move)
        sample = self.changed(lambda field: field.moved(move), refuse_pixels(move.before) if self._extras else None)
        sample.__dict__["geometry"] = geometry
        return sample.after_losses(self) if move.can_cut or self._extras else sample

    def after_losses(self, before: "Sample") -> "Sample":
        """Count what its fields have lost since `before`, and drop the rows of lost objects from the others."""
        sample = self
        for name, field in self.fields.items():
            if lost := field.lost(before.fields[name]):
                sample = sample.with_dropped(**lost)
        if not self._extras:
            return sample
        for name, value in self._extras.items():
            sample = sample.with_dropped(**value.lost(before.extras[name])) if isinstance(value, Field) else sample
        if (objects := self.fields.get("instances")) and objects.rows is not None:
            sample = sample.with_field("instances", None).chosen_objects(objects.rows).with_field("instances", objects)
        return sample

    def chosen_objects(self, rows: Array) -> "Sample":
        return self.changed(lambda field: field if field.object_count is None else field.chosen_objects(rows))

    def chosen_points(self, rows: Array, cause: str | None = None) -> "Sample":
        """The others are counted as dropped under `cause`."""
        count = self.fields["cloud"].point_count
        check = refuse_rows(count) if self._extras else None
        sample = self.changed(lambda f: f if f.point_count is None else f.chosen_points(rows), check)
        return sample.with_dropped(**{cause: count - len(rows)}) if cause else sample

    def moved_points(self, matrix: Array, rows: Array | None = None) -> "Sample":
        """For a step that has asked for `movable_cloud`."""
        return self.changed(lambda field: field.moved_points(matrix, rows), refuse_boxes3d)

    def recolored(self, change: Recolor) -> "Sample":
        """For a step that needs an image, or `Frames`."""
        if "image" not in self.fields and not self.images():
            self.pixels()
        return self.changed(lambda field: field.recolored(change))

    def rendered(self) -> "Sample":
        """The same sample with nothing pending."""
        sample = self.changed(lambda field: field.rendered())
        return sample.with_views([view.rendered() for view in self._views]) if self._views else sample

    def images(self) -> list[Image]:
        return [image for _, field in self.each_field() for image in images_in(field)]

    def sources(self) -> list[Array | Paged]:
        """The large arrays and the open files behind it."""
        own = [source for _, field in self.each_field() for source in field.sources()]
        return own + [source for view in self._views for source in view.sources()]

    def canvas(self) -> Geometry:
        """The geometry, for a step that needs pixels."""
        if self.geometry is None or self.decoder is not None:
            self.require_decoded("pixels")
            raise ValueError(f"sample {self.key!r} has no image, label map or Dense field for this step to work on")
        return self.geometry

    def pixels(self) -> Image:
        """The image, for a step that needs one."""
        image: Image | None = self._decoded("image", "image")
        if image is None:
            raise ValueError(f"sample {self.key!r} has no image for this step to work on")
        return image

    def movable_cloud(self) -> Cloud:
        cloud: Cloud | None = self._decoded("cloud", "points")
        if cloud is None:
            raise ValueError(f"sample {self.key!r} has no points for this step to work on")
        if cloud.grid is not None:
            raise ValueError("voxelize must come after all other point steps")
        return cloud

    def checked_fill(self, fill: tuple[float, ...]) -> tuple[float, ...]:
        if not any(fill):
            return (0.0,)
        if image := next((image for image in self.images() if not image.can_hold(fill)), None):
            raise self.error(f"fill={fill} does not suit an image with {image.traits}")
        return fill

    def error(self, problem: str, fix: str = "", kind: str = "invalid") -> DataError:
        return DataError(self.path or self.key, problem, kind=kind, fix=fix)

    def history(self) -> History:
        image, cloud = self.fields.get("image"), self.fields.get("cloud")
        return History(
            self.identity, self.geometry, image and image.normalization, dict(self.dropped), cloud and cloud.provenance
        )

    def require_decoded(self, wanted: str) -> None:
        if self.decoder is not None:
            raise ValueError(f"sample {self.key!r} is not decoded, so it has no {wanted} yet; add .decode() earlier")

    def _decoded(self, name: str, wanted: str) -> Any:
        self.require_decoded(wanted)
        return self.fields.get(name)

    def _require_no_views(self, method: str) -> None:
        if self._views:
            raise ValueError(f"the sample's views would not move; call {method} on each of them, or map before views()")


_new, _set_state = object.__new__, vars(Sample)["__dict__"].__set__


def _checked_partner(partner: object) -> Sample:
    if not isinstance(partner, Sample):
        raise TypeError(f"partner must be an ss.Sample, got {partner!r:.60}")
    return partner
