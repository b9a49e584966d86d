"""albumentations' transforms as steps."""

import copy
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamseg._pipe.pipe import Pipe
from streamseg._steps.draws import Draws
from streamseg._structures.sample import Sample
from streamseg.interop._adapting import Adapted, Library, Payload, sub_pipe

_TRACER = ("tracer_rows", "tracer_columns")
_PAINTERS = ("BaseDropout", "MaskDropout", "PixelDropout", "Morphological", "OverlayElements")
"""These change a mask's values and move nothing, so they must not touch the tracer."""


def from_albumentations(transform: Any) -> Callable[[Pipe[Sample]], Pipe[Sample]]:
    """A sub-pipe for `apply`, `views` or `one_of` that runs an albumentations 2 transform, or a list of them.

    Image, label map, boxes, masks, keypoints and Dense extras move together, and what it pads is padding.
    `Frames` get all that the image gets.
    It draws from the seed, the epoch and the sample, whatever its own `seed`. A Compose needs no `bbox_params`; if
    it has them, their limits, such as `min_visibility`, hold, and their format is ignored. Once it has moved any
    pixel, predictions cannot be restored.
    """
    parts = list(transform) if isinstance(transform, list | tuple) else [transform]
    if not parts or not all(hasattr(part, "set_random_state") and not isinstance(part, type) for part in parts):
        raise TypeError(f"expected a transform of albumentations 2, such as A.Compose([...]), got {transform!r:.60}")
    return sub_pipe(FromAlbumentations(_Albumentations(copy.deepcopy(parts))))


class FromAlbumentations(Adapted):
    pass


def _leaves(parts: list[Any]) -> Iterator[Any]:
    for part in parts:
        yield from _leaves(part.transforms) if _is_a(part, "BaseCompose") else [part]


def _is_a(transform: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(transform).__mro__)


class _Albumentations(Library):
    """A transform keeps its generators and its last parameters, so each running call has a copy of its own."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = parts
        self._idle: dict[tuple[bool, bool, tuple[str, ...]], list[Any]] = {}
        self.name = f"from_albumentations({', '.join(type(leaf).__name__ for leaf in _leaves(parts))})"
        self.changes_only_the_image = all(_is_a(leaf, "ImageOnlyTransform") for leaf in _leaves(parts))
        # Such as FDA's "fda_metadata". Those that mix other samples in are left to fail, since no tracer follows that.
        colours = [leaf for leaf in _leaves(parts) if _is_a(leaf, "ImageOnlyTransform")]
        self._references = {name for leaf in colours for name in leaf.targets_as_params} - {"image"}
        targets = {name: kind for part in parts for name, kind in getattr(part, "additional_targets", {}).items()}
        if other := next((name for name, kind in targets.items() if kind not in ("image", "mask")), None):
            raise ValueError(
                f"additional_targets gives {other!r} as {targets[other]!r}; only images and masks can be extras"
            )
        self.image_extras = frozenset(name for name, kind in targets.items() if kind == "image")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Albumentations, (self._parts,)

    def __call__(self, fields: Payload, draws: Draws) -> Payload:
        data = {"image": fields.image, **dict(zip(_TRACER, fields.tracer or (), strict=False))}
        data |= {name: value for name, value in fields.sample.extras.items() if name in self._references}
        others = [f"streamseg_image_{number}" for number in range(len(fields.others))]
        data |= zip(others, fields.others, strict=True)
        if fields.semantic is not None:
            data["mask"] = fields.semantic
        if fields.boxes is not None:
            labels = fields.sample.instances.labels[fields.rows]  # some transforms choose by the fifth column
            data["bboxes"] = np.column_stack([fields.boxes, labels, fields.rows]).astype(np.float32)
        if fields.keypoints is not None:
            data["keypoints"] = fields.keypoints
        targets = "bboxes" in data, "keypoints" in data, tuple(others)
        idle = self._idle.setdefault(targets, [])
        try:
            compose = idle.pop()  # atomic, unlike a test followed by a pop
        except IndexError:
            compose = None
        if compose is None:
            compose = self._composed(*targets)
        compose.set_random_state(draws.generator(), random.Random(draws.integer(0, 2**64 - 1)))
        data = compose(**data)
        idle.append(compose)
        tracer = fields.tracer and (data[_TRACER[0]], data[_TRACER[1]])
        result = Payload(
            data["image"],
            tracer,
            data.get("mask"),
            keypoints=data.get("keypoints"),
            others=[data[name] for name in others],
        )
        if fields.boxes is None:
            return result
        boxes = np.asarray(data["bboxes"]).reshape(-1, 6)
        return result._replace(boxes=boxes[:, :4], rows=np.rint(boxes[:, 5]))

    def _composed(self, has_boxes: bool, has_keypoints: bool, others: tuple[str, ...]) -> Any:
        import albumentations

        parts = copy.deepcopy(self._parts)
        own = next((part.processors["bboxes"] for part in parts if "bboxes" in part.processors), None)
        boxes = albumentations.BboxParams("pascal_voc") if own is None else own.params
        boxes.format, boxes.label_fields, boxes.clip = "pascal_voc", None, True
        compose = albumentations.Compose(
            parts,
            bbox_params=boxes if has_boxes else None,
            keypoint_params=albumentations.KeypointParams("xy") if has_keypoints else None,
            is_check_shapes=False,
        )
        for leaf in _leaves(parts):
            leaf.add_targets(dict.fromkeys(others, "image"))
            if not _is_a(leaf, *_PAINTERS) and not _is_mask_function(leaf):
                leaf.add_targets(dict.fromkeys(_TRACER, "mask"))
        return compose


def _is_mask_function(transform: Any) -> bool:
    """A Lambda that leaves the image alone can only be changing labels."""
    return _is_a(transform, "Lambda") and transform.custom_apply_fns["image"].__name__ == "noop"
