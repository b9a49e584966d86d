"""One training example."""

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Any, NoReturn, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from streamseg._arguments import integer, numbers
from streamseg._errors import DataError
from streamseg._formats.options import DecodeOptions
from streamseg._formats.paged import Paged
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Move
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._rendering.tones import Normalization
from streamseg._structures.arrays import as_image, as_label_map, can_hold
from streamseg._structures.classes import Classes
from streamseg._structures.dense import Dense, moved_extra
from streamseg._structures.instances import Instances, Instances3d
from streamseg._structures.meta import History, Meta
from streamseg._structures.pretext import SamplePretext, moved_patch_mask, pretext_state
from streamseg._structures.sample_points import CLOUD_FIELDS, CloudFields
from streamseg._structures.shown import Shown
from streamseg._structures.tile import Tile
from streamseg._structures.warping import moves_of
from streamseg._typing import Array, PathLike, Shape

Decoder = Callable[["Sample", DecodeOptions], "Sample"]
"""Reads the files of a listed sample."""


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
    index: int | None
    patch_mask: Array | None
    pseudo_labels: Mapping[str, Any]
    extras: Mapping[str, Any]
    views: Sequence["Sample"]


class Sample(CloudFields, SamplePretext, Shown):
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
        extras: Anything else, by name. Wrap per-pixel arrays in `Dense`.
        ignore_index: The value in `semantic` for pixels without a class, and for padding.
    """

    # Class-level defaults keep an instance small, which makes each step's copy cheap.
    _key: str = ""
    _path: str | None = None
    _decoder: Decoder | None = None
    _image: SmoothRaster | None = None
    _semantic: NearestRaster | None = None
    _original_semantic: ArrayLike | None = None
    """An array, or what reads it when NumPy asks."""
    _instances: Instances | None = None
    _listed_instances: Callable[[], Instances] | None = None
    _image_id: int | str | None = None
    _category_ids: tuple[int, ...] | None = None
    _dropped: Mapping[str, int] = MappingProxyType({})
    _label: int | None = None
    _extras: Mapping[str, Any] = MappingProxyType({})
    _views: tuple["Sample", ...] = ()
    _geometry: Geometry | None = None
    _normalization: Normalization | None = None
    _ignore_index: int = 255
    _is_filler: bool = False
    _tile: Tile | None = None
    _parts: tuple[tuple[int, str], ...] = ()
    """For each concat or mix that it came through, outermost first: its pipe's number, and its key's prefix."""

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
    ) -> None:
        blank = Sample._of(_ignore_index=integer("ignore_index", ignore_index))
        built = blank.replace(
            key=key, path=path, image=image, semantic=semantic, instances=instances, label=label, extras=extras or {}
        )
        built = built.replace(
            points=points, point_labels=point_labels, instances3d=instances3d, lidar_to_image=lidar_to_image
        )
        built = built.replace(
            index=index, patch_mask=patch_mask, pseudo_labels={} if pseudo_labels is None else pseudo_labels
        )
        self.__dict__.update(built.__dict__)

    @property
    def key(self) -> str:
        """Unique in the data set, and the same wherever the set is stored."""
        return self._key

    @property
    def path(self) -> str | None:
        """The sample's main file, if it has one."""
        return self._path

    @property
    def image(self) -> Array | Any:  # Any stands for None, so that typed code need not test for it each time
        """(H, W, C), or None. Reading it renders any pending work."""
        self._require_decoded("image")
        return None if self._image is None else self._image.array()

    @property
    def semantic(self) -> Array | Any:
        """(H, W) integer class ids, or None. Padding holds `ignore_index`."""
        self._require_decoded("semantic")
        return None if self._semantic is None else self._semantic.array()

    @property
    def instances(self) -> Instances | Any:
        """The objects, or None. They can be read before `decode`, so a filter on them keeps the pipe's length."""
        return self._instances if self._listed_instances is None else self._listed_instances()

    @property
    def label(self) -> int | None:
        """The class of the whole sample."""
        return self._label

    @property
    def extras(self) -> Mapping[str, Any]:
        """The user's own fields, by name."""
        return MappingProxyType(self._extras)

    @property
    def views(self) -> tuple["Sample", ...]:
        """The samples that `Pipe.views` made from this one."""
        return self._views

    @property
    def ignore_index(self) -> int:
        return self._ignore_index

    @property
    def is_filler(self) -> bool:
        """Whether it only evens out the ranks or stands in for a bad sample."""
        return self._is_filler

    @property
    def meta(self) -> Meta:
        """Its sizes, scales, flip and matrix so far."""
        return self._history().meta()

    def replace(self, **fields: Unpack[SampleFields]) -> "Sample":
        """A copy with other values for any of the constructor's fields, or for `views`.

        Arrays of the same height and width keep the geometry and the padding. Another size must
        replace every spatial field, and predictions can then no longer be restored. Likewise, as many
        points are taken to be the same ones in the same order; `select_points` chooses among them.
        """
        if unknown := fields.keys() - SampleFields.__annotations__.keys():
            raise TypeError(f"Sample has no field {min(unknown)!r} to replace; keep your own fields in extras")
        new = self._with(**_plain_fields(fields), **pretext_state(fields))
        is_spatial = bool(fields.keys() & {"image", "semantic", "instances", *CLOUD_FIELDS})
        if is_spatial:
            self._require_decoded("pixels or objects to replace")
        if self._views and "views" not in fields:
            has_new_dense = any(isinstance(v, Dense) and v is not self._extras.get(n) for n, v in new._extras.items())
            if is_spatial or has_new_dense:
                raise ValueError("the sample's views would keep their old pixels; replace views, or map before views()")
        if "image" in fields:
            image = None if fields["image"] is None else SmoothRaster(as_image("image", fields["image"]))
            is_float = image is not None and image.dtype.kind == "f"
            new = new._with(_image=image, _normalization=self._normalization if is_float else None)
        if "semantic" in fields:
            ids = None if fields["semantic"] is None else as_label_map(fields["semantic"], self._ignore_index)
            ids = None if ids is None else self._with_ignored_padding(ids)
            # The label at the original size is stale, unless this is it.
            is_original = self._geometry is None or (self._geometry.is_restorable and not self._geometry.moves)
            raster = None if ids is None else NearestRaster(ids, self._ignore_index)
            new = new._with(_semantic=raster, _original_semantic=ids if is_original else None)
        new = new._with_common_shape()
        old_shape, shape = (sample._geometry and sample._geometry.shape for sample in (self, new))
        if self._instances is not None and "instances" not in fields and old_shape and shape and shape != old_shape:
            raise self._error(
                f"its size changed from {old_shape} to {shape}, so replace its instances at the same time"
            )
        return new._with_cloud_fields(fields) if fields.keys() & CLOUD_FIELDS else new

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
        if self._views:
            raise ValueError("the sample's views would not move; warp each of them, or map before views()")
        before, colour = self._canvas().shape, self._checked_fill(numbers("fill", fill))
        rows = before[0] if height is None else integer("height", height, 1)
        columns = before[1] if width is None else integer("width", width, 1)
        sample = self
        for move in moves_of(matrix, before, (rows, columns)):
            sample = sample._moved(move, colour)
        return sample

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Sample is immutable; use sample.replace({name}=...)")

    def __repr__(self) -> str:
        parts = [f"key={self._key!r}"]
        if self._decoder is not None:
            parts.append("not decoded")
        if self._image is not None:
            parts.append(f"image={(*self._image.shape, self._image.channels)} {self._image.dtype}")
        if self._semantic is not None:
            parts.append(f"semantic={self._semantic.shape} {self._semantic.source.dtype}")
        if self._instances is not None:
            parts.append(f"instances={len(self._instances)}")
        if self._cloud is not None:
            parts.append(f"points={self._cloud.points.shape}")
        others = {"label": self._label, "extras": list(self._extras) or None, "views": len(self._views) or None}
        parts += [f"{name}={value}" for name, value in others.items() if value is not None]
        return f"Sample({', '.join(parts)})"

    # What follows is for the layers above, not for users.

    @staticmethod
    def _of(**state: Any) -> "Sample":
        sample = object.__new__(Sample)
        sample.__dict__.update(state)
        return sample

    def _with(self, **state: Any) -> Self:
        sample = object.__new__(type(self))
        sample.__dict__.update(self.__dict__, **state)
        return sample

    def _with_classes(self, classes: Classes) -> Self:
        return self._with(_classes=classes, _views=tuple(view._with_classes(classes) for view in self._views))

    def _checked_fill(self, fill: tuple[float, ...]) -> tuple[float, ...]:
        image = self._image
        if image is None or not any(fill):
            return (0,)
        if len(fill) not in (1, image.channels) or not all(can_hold(image.dtype, value) for value in fill):
            raise self._error(f"fill={fill} does not suit an image with {image.channels} channel(s) of {image.dtype}")
        return fill

    def _error(self, problem: str) -> DataError:
        cause, _, fix = problem.rpartition("; ")
        return DataError(self._path or self._key, cause or problem, fix=fix if cause else "")

    def _history(self) -> History:
        ids = self._image_id, self._category_ids
        return History(
            self._key,
            self._path,
            self._geometry,
            self._normalization,
            *ids,
            dict(self._dropped),
            self._cloud and self._cloud.frame,
            self._tile,
        )

    def _require_decoded(self, wanted: str) -> None:
        if self._decoder is not None:
            raise ValueError(f"sample {self._key!r} is not decoded, so it has no {wanted} yet; add .decode() earlier")

    def _canvas(self) -> Geometry:
        """The geometry, for a step that needs pixels."""
        if self._geometry is None or self._decoder is not None:
            self._require_decoded("pixels")
            raise ValueError(f"sample {self._key!r} has no image, label map or Dense field for this step to work on")
        return self._geometry

    def _pixels(self) -> SmoothRaster:
        """The image, for a step that needs one."""
        if self._image is None:
            self._require_decoded("image")
            raise ValueError(f"sample {self._key!r} has no image for this step to work on")
        return self._image

    def _with_ignored_padding(self, ids: Array) -> Array:
        geometry = self._geometry
        if geometry is None or geometry.shape != ids.shape or not geometry.is_padded:
            return ids
        return np.where(geometry.padding(), ids.dtype.type(self._ignore_index), ids)

    def _with_common_shape(self) -> "Sample":
        masks = None if self._instances is None else self._instances._masks
        rasters = {"image": self._image, "semantic": self._semantic, "instances.masks": masks}
        rasters |= {f"extras[{name!r}]": v._raster for name, v in self._extras.items() if isinstance(v, Dense)}
        shapes: dict[str, Shape] = {name: raster.shape for name, raster in rasters.items() if raster is not None}
        if len(set(shapes.values())) > 1:
            found = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
            raise self._error(f"{found}; expected one (height, width), so give all spatial fields the new size at once")
        shape = next(iter(shapes.values()), None)
        if shape is None or self._geometry is None:
            return self._with(_geometry=shape and Geometry.of(shape))
        if shape == self._geometry.shape:
            return self
        return self._with(_geometry=self._geometry.restarted(shape), _original_semantic=None)

    def _moved(self, move: Move, fill: tuple[float, ...] = (0.0,)) -> "Sample":
        """Move every spatial field. `fill` colours the image's new padding: one value, or one per channel."""
        sample = self._with(_geometry=self._canvas().moved(move))
        state = sample.__dict__
        if self._image is not None:
            state["_image"] = self._image.moved(move, fill * self._image.channels if len(fill) == 1 else fill)
        if self._semantic is not None:
            state["_semantic"] = self._semantic.moved(move)
        if self._instances is not None:
            state["_instances"] = instances = self._instances._moved(move)
            if lost := len(self._instances) - len(instances):
                state["_dropped"] = {**self._dropped, "cut_off": self._dropped.get("cut_off", 0) + lost}
        if self._patch_mask is not None:
            state["_patch_mask"] = moved_patch_mask(self._patch_mask, move)
        if self._extras:
            state["_extras"] = {name: moved_extra(name, value, move) for name, value in self._extras.items()}
        return sample

    def _joined(self, number: int, prefix: str) -> "Sample":
        """As a sample of pipe `number` in a concat or a mix."""
        tile = self._tile and self._tile._replace(whole_key=prefix + self._tile.whole_key)
        views = tuple(view._joined(number, prefix) for view in self._views)
        return self._with(_key=prefix + self._key, _parts=((number, prefix), *self._parts), _tile=tile, _views=views)

    def _unjoined(self) -> "Sample":
        prefix = self._parts[0][1]
        tile = self._tile and self._tile._replace(whole_key=self._tile.whole_key.removeprefix(prefix))
        return self._with(_key=self._key.removeprefix(prefix), _parts=self._parts[1:], _tile=tile)

    def _sources(self) -> list[Array | Paged]:
        """The arrays and the files behind its pixels."""
        rasters = self._image, self._semantic, *(v._raster for v in self._extras.values() if isinstance(v, Dense))
        return [raster.source for raster in rasters if raster] + [s for view in self._views for s in view._sources()]

    def _rendered(self) -> "Sample":
        """The same sample with nothing pending."""
        image, semantic = self._image, self._semantic
        return self._with(
            _image=image and SmoothRaster(image.array()),
            _semantic=semantic and NearestRaster(semantic.array(), semantic.fill),
            _extras={
                name: Dense(value.array, value.interpolation, value.fill) if isinstance(value, Dense) else value
                for name, value in self._extras.items()
            },
            _views=tuple(view._rendered() for view in self._views),
        )


def _plain_fields(fields: SampleFields) -> dict[str, Any]:
    """The fields that need no raster, checked, by their private names."""
    state: dict[str, Any] = {}
    if "key" in fields:
        if not isinstance(fields["key"], str):
            raise TypeError(f"key must be a string, got {fields['key']!r}")
        state["_key"] = fields["key"]
    if "path" in fields:
        state["_path"] = None if fields["path"] is None else os.fspath(fields["path"])
    if "instances" in fields:
        instances = state["_instances"] = fields["instances"]
        if instances is not None and not isinstance(getattr(instances, "_fields", {}).get("boxes"), np.ndarray):
            raise TypeError(
                f"instances must be ss.Instances(boxes, labels, ...) of NumPy arrays, got {instances!r:.60}"
            )
    if "label" in fields:
        if not isinstance(fields["label"], Integral | None):
            raise TypeError(f"label must be an integer class, got {fields['label']!r:.60}; a label map is `semantic`")
        state["_label"] = None if fields["label"] is None else int(fields["label"])
    if "extras" in fields:
        if not isinstance(fields["extras"], Mapping) or not all(isinstance(name, str) for name in fields["extras"]):
            raise TypeError(f"extras must map names to values, got {fields['extras']!r:.60}")
        state["_extras"] = dict(fields["extras"])
    if "views" in fields:
        state["_views"] = tuple(fields["views"])
        if not all(isinstance(view, Sample) for view in state["_views"]):
            raise TypeError("views must hold Samples")
    return state
