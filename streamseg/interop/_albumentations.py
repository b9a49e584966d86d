"""albumentations' transforms as steps."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._arguments import flag
from streamseg._fields.frames import Frames
from streamseg._pipe.pipe import Pipe
from streamseg._steps.custom import OneOf, SomeOf
from streamseg._steps.draws import Draws
from streamseg._steps.step import Chain, Need, Step
from streamseg._structures.sample import Sample
from streamseg.interop._adapting import Adapted, Library, Payload, adapter_name, sub_pipe
from streamseg.interop._albumentations_table import TABLE
from streamseg.interop._library_moves import RandomScale, WithinBoxLimits
from streamseg.interop._translating import Arguments, Condition, Either, Translator

_TRACER = "streamseg_tracer"
_PAINTERS = ("BaseDropout", "MaskDropout", "PixelDropout", "Morphological", "OverlayElements")
"""These change a mask's values and move nothing, so they must not touch the tracer."""
_BOX_LIMITS = ("min_width", "min_height", "min_area", "min_visibility", "max_accept_ratio")
_BOX_SWITCHES = ("check_each_transform", "clip_after_transform")
_COMPOSE_OPTIONS = ("additional_targets", "is_check_shapes", "strict", "seed", "save_applied_params", "telemetry")
"""These are in `_Settings`, or change no result."""


def from_albumentations(transform: Any, *, native: bool = False) -> Callable[[Pipe[Sample]], Pipe[Sample]]:
    """A sub-pipe for `apply`, `views` or `one_of` that runs an albumentations 2 transform, or a list of them.

    Image, label map, boxes, masks, keypoints and Dense extras move together, and what it pads is padding.
    `Frames` get all that the image gets.
    It draws from the seed, the epoch and the sample, whatever its own `seed`. A Compose needs no `bbox_params`; if
    it has them, their limits, such as `min_visibility`, hold, and their format is ignored. Once it has moved any
    pixel, predictions cannot be restored. AlbumentationsX works too.

    Args:
        native: Translate the transforms into our own steps with the same distributions, which are fused and can be
            restored. The library then runs only what has no faithful translation; the pipe's `repr` names that.
    """
    parts = list(transform) if isinstance(transform, list | tuple) else [transform]
    if not parts or not all(hasattr(part, "set_random_state") and not isinstance(part, type) for part in parts):
        raise TypeError(f"expected a transform of albumentations 2, such as A.Compose([...]), got {transform!r:.60}")
    parts = copy.deepcopy(parts)
    _seed_alike(parts)
    settings = _settings(parts)
    whole = FromAlbumentations(_Albumentations(parts, settings))
    return sub_pipe(str(whole), _translated(parts, settings) if flag("native", native) else [whole])


class FromAlbumentations(Adapted):
    pass


def _seed_alike(parts: Sequence[Any]) -> None:
    """A transform seeds itself at random when it is built, so equal recipes would have unequal fingerprints."""
    for part in parts:
        part.set_random_seed(0)
        _seed_alike(part.transforms if _is_a(part, "BaseCompose") else ())


def _leaves(parts: list[Any]) -> Iterator[Any]:
    for part in parts:
        yield from _leaves(part.transforms) if _is_a(part, "BaseCompose") else [part]


def _is_a(transform: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(transform).__mro__)


def _is_x() -> bool:
    """Whether the module `albumentations` is AlbumentationsX."""
    import albumentations

    return "coord_format" in inspect.signature(albumentations.BboxParams).parameters


class _Settings(NamedTuple):
    """What a Compose tells all the transforms in it."""

    box_limits: dict[str, Any]
    image_extras: frozenset[str]


def _settings(parts: list[Any]) -> _Settings:
    targets = {name: kind for part in parts for name, kind in getattr(part, "additional_targets", {}).items()}
    if other := next((name for name, kind in targets.items() if kind not in ("image", "mask")), None):
        raise ValueError(
            f"additional_targets gives {other!r} as {targets[other]!r}; only images and masks can be extras"
        )
    found = (getattr(part, "processors", {}).get("bboxes") for part in parts)
    boxes = next((processor.params for processor in found if processor is not None), None)
    if (box_type := getattr(boxes, "bbox_type", "hbb")) != "hbb":
        raise ValueError(f"bbox_params has bbox_type={box_type!r}, but a sample's boxes are upright; use 'hbb'")
    limits = {name: getattr(boxes, name) for name in (*_BOX_LIMITS, *_BOX_SWITCHES) if hasattr(boxes, name)}
    return _Settings(limits, frozenset(name for name, kind in targets.items() if kind == "image"))


def _translated(parts: list[Any], settings: _Settings) -> list[Step]:
    import albumentations

    translator, version = _Translator(settings), albumentations.__version__
    if not version.startswith("2.5." if _is_x() else "2.0.8"):  # releases differ in signs, defaults and whole models
        return [translator.adapter(parts, [f"version {version}"])]
    if switch := next((name for name in _BOX_SWITCHES if not settings.box_limits.get(name, True)), None):
        return [translator.adapter(parts, [f"{switch}=False"])]
    steps = translator.recipe(parts)
    if translator.limits and not (steps and isinstance(steps[0], WithinBoxLimits)):
        steps.insert(0, WithinBoxLimits((Chain(),), **translator.limits))  # the library checks after any transform
    if not settings.image_extras:
        return steps
    condition = Condition("with Dense images", partial(_has_dense, settings.image_extras))
    return [Either((Chain(tuple(steps)), Chain((translator.adapter(parts, []),))), condition)]


def _has_dense(names: frozenset[str], sample: Sample) -> bool:
    """Our own colour steps change `Frames` alone."""
    return any(name in names and not isinstance(value, Frames) for name, value in sample.extras.items())


class _Translator(Translator):
    table = TABLE

    def __init__(self, settings: _Settings) -> None:
        super().__init__()
        self._settings = settings
        self.limits = {name: value for name, value in settings.box_limits.items() if value and name in _BOX_LIMITS}

    def name_of(self, transform: Any) -> str | None:
        import albumentations

        name = type(transform).__name__
        return name if type(transform) is getattr(albumentations, name, None) else None

    def chance(self, name: str, arguments: Arguments) -> float:
        return float(arguments.p)

    def nested(self, name: str, arguments: Arguments) -> Sequence[Step] | None:
        if name in ("Compose", "Sequential"):
            arguments.ignore(*_COMPOSE_OPTIONS)
            if getattr(arguments.transform, "mask_interpolation", None) == 0:  # nearest, which it has told them all
                arguments.ignore("mask_interpolation")
            return self.chain(arguments.transforms).steps
        if name == "OneOf" and arguments.transforms:
            branches = tuple(self.chain([_forced(part)]) for part in arguments.transforms)
            return [OneOf(branches, tuple(part.p for part in arguments.transforms))]
        if name in ("SomeOf", "RandomOrder"):
            branches = tuple(self.chain([part]) for part in arguments.transforms)
            return [SomeOf(branches, (arguments.n, arguments.n), arguments.replace, name == "RandomOrder")]
        return None

    def finished(self, steps: Sequence[Step]) -> Sequence[Step]:
        chain = Chain(tuple(steps))
        changes_boxes = any(step.changes_size or step.needs is Need.FREE_CANVAS for step in chain.all_steps())
        changes_boxes |= any(isinstance(step, RandomScale) for step in chain.all_steps())
        return [WithinBoxLimits((chain,), **self.limits)] if self.limits and changes_boxes else steps

    def adapter(self, transforms: list[Any], reasons: list[str]) -> Step:
        return FromAlbumentations(_Albumentations(transforms, self._settings, reasons))


def _forced(transform: Any) -> Any:
    """As OneOf runs it: its `p` was its weight. In albumentations itself, a SomeOf still draws."""
    forced = copy.deepcopy(transform)
    forced.p = transform.p if _is_a(transform, "SomeOf") and not _is_x() else 1.0
    return forced


class _Albumentations(Library):
    """A transform keeps its generators and its last parameters, so each running call has a copy of its own."""

    def __init__(self, parts: list[Any], settings: _Settings, reasons: Sequence[str] = ()) -> None:
        self._parts, self._settings, self._reasons = parts, settings, reasons
        self._idle: dict[tuple[bool, bool, tuple[str, ...]], list[Any]] = {}
        names = ([type(leaf).__name__ for leaf in _leaves([part])] for part in parts)
        self.name = adapter_name("from_albumentations", names, reasons)
        self.changes_only_the_image = all(_is_a(leaf, "ImageOnlyTransform") for leaf in _leaves(parts))
        # Such as FDA's "fda_metadata". Those that mix other samples in are left to fail, since no tracer follows that.
        colours = [leaf for leaf in _leaves(parts) if _is_a(leaf, "ImageOnlyTransform")]
        self._references = {name for leaf in colours for name in leaf.targets_as_params} - {"image"}
        self.image_extras = settings.image_extras

    def __reduce__(self) -> tuple[Any, ...]:
        return _Albumentations, (self._parts, self._settings, self._reasons)

    def __call__(self, fields: Payload, draws: Draws) -> Payload:
        data = {"image": fields.image}
        if fields.tracer:  # as one mask, since AlbumentationsX's Perspective fails on a large one of one channel
            data[_TRACER] = np.dstack(fields.tracer)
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
        tracer = fields.tracer and (data[_TRACER][..., 0], data[_TRACER][..., 1])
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
        clipping, quiet = ("clip_bboxes_on_input", {"telemetry": False}) if _is_x() else ("clip", {})
        boxes = albumentations.BboxParams("pascal_voc", **self._settings.box_limits, **{clipping: True})
        compose = albumentations.Compose(
            parts,
            bbox_params=boxes if has_boxes else None,
            keypoint_params=albumentations.KeypointParams("xy") if has_keypoints else None,
            is_check_shapes=False,
            **quiet,
        )
        for leaf in _leaves(parts):
            leaf.add_targets(dict.fromkeys(others, "image"))
            if not _is_a(leaf, *_PAINTERS) and not _is_mask_function(leaf):
                leaf.add_targets({_TRACER: "mask"})
            if _is_a(leaf, "ToTensorV2"):
                leaf.transpose_mask = False
        return compose


def _is_mask_function(transform: Any) -> bool:
    """A Lambda that leaves the image alone can only be changing labels."""
    return _is_a(transform, "Lambda") and transform.custom_apply_fns["image"].__name__ == "noop"
