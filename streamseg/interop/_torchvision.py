"""torchvision's v2 transforms as steps."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from streamseg._arguments import flag
from streamseg._pipe.pipe import Pipe
from streamseg._steps.color import Normalize
from streamseg._steps.custom import OneOf, SomeOf
from streamseg._steps.draws import Draws
from streamseg._steps.step import Chain, Step
from streamseg._structures.sample import Sample
from streamseg.interop._adapting import Adapted, Library, Payload, adapter_name, sub_pipe
from streamseg.interop._library_colors import NormalizeShares
from streamseg.interop._torchvision_table import TABLE
from streamseg.interop._translating import Arguments, Translator

_DRAWING = {
    *(getattr(torch, name) for name in ("rand", "randn", "randint", "randperm", "normal", "bernoulli", "poisson")),
    *(torch.multinomial, torch.binomial, torch._sample_dirichlet, torch._standard_gamma),
    *(getattr(torch.Tensor, name) for name in ("uniform_", "normal_", "random_", "bernoulli_", "exponential_")),
    *(getattr(torch.Tensor, name) for name in ("cauchy_", "geometric_", "log_normal_", "bernoulli", "multinomial")),
}
_DRAWING_LIKE: dict[Any, Any] = {torch.rand_like: torch.rand, torch.randn_like: torch.randn}
_DRAWING_LIKE[torch.randint_like] = torch.randint
_REFUSED = {
    **dict.fromkeys(("FiveCrop", "TenCrop"), "it makes several images; use views(...)"),
    **dict.fromkeys(("MixUp", "CutMix"), "it mixes a batch; call it in your loop"),
    "ConvertBoundingBoxFormat": "a sample's boxes are always xyxy; convert them after batch",
    "SanitizeKeyPoints": "keypoints that leave the image get visibility 0 without it; leave it out",
}


def from_torchvision(transform: Any, *, native: bool = False) -> Callable[[Pipe[Sample]], Pipe[Sample]]:
    """A sub-pipe for `apply`, `views` or `one_of` that runs a `torchvision.transforms.v2` transform, or a list.

    Image, label map, boxes, masks, keypoints and Dense extras move together, and what it pads is padding.
    `Frames` get all that the image gets.
    It draws from the seed, the epoch and the sample, and never from torch's global generator. Once it has moved
    any pixel, predictions cannot be restored.

    Args:
        native: As in `from_albumentations`.
    """
    parts = list(transform) if isinstance(transform, list | tuple) else [transform]
    if not parts or not all(callable(part) and not isinstance(part, type) for part in parts):
        raise TypeError(f"expected a torchvision v2 transform, such as v2.Compose([...]), got {transform!r:.60}")
    for leaf in _leaves(parts):
        name, module = type(leaf).__name__, type(leaf).__module__
        if module == "torchvision.transforms.transforms":
            raise TypeError(f"this {name} would move the image alone; import it from torchvision.transforms.v2")
        if module.startswith("albumentations."):
            raise TypeError(f"this {name} is from albumentations; give it to from_albumentations")
        if name in _REFUSED:
            raise ValueError(f"{name} cannot be a step: {_REFUSED[name]}")
    parts = _for_tensors(parts)
    whole = FromTorchvision(_Torchvision(parts))
    return sub_pipe(str(whole), _Translator().recipe(parts) if flag("native", native) else [whole])


class FromTorchvision(Adapted):
    pass


def _leaves(parts: Any) -> Iterator[Any]:
    for part in parts:
        is_v2 = type(part).__module__ != "torchvision.transforms.transforms"
        yield from _leaves(part.transforms) if is_v2 and hasattr(part, "transforms") else [part]


def _for_tensors(parts: Iterable[Any]) -> list[Any]:
    """ToTensor scales a Pillow image but passes a tensor by, so it becomes the two steps that replace it in v2."""
    from torchvision.transforms import v2

    found = []
    for part in parts:
        if type(part) is v2.ToTensor:
            found += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
            continue
        if type(part) is v2.Compose:
            part = copy.copy(part)
            part.transforms = _for_tensors(part.transforms)
        found.append(part)
    return found


class _Translator(Translator):
    table = TABLE

    def name_of(self, transform: Any) -> str | None:
        from torchvision.transforms import v2

        name = type(transform).__name__
        return name if type(transform) is getattr(v2, name, None) else None

    def chance(self, name: str, arguments: Arguments) -> float:
        has_other_use = name in ("RandomChoice", "RandomPhotometricDistort")
        return 1.0 if has_other_use else float(getattr(arguments, "p", 1))

    def nested(self, name: str, arguments: Arguments) -> Sequence[Step] | None:
        if name in ("Compose", "RandomApply"):
            return self.chain(arguments.transforms).steps
        if name not in ("RandomChoice", "RandomOrder"):
            return None
        branches = tuple(self.chain([part]) for part in arguments.transforms)
        if name == "RandomChoice":
            return [OneOf(branches, tuple(arguments.p))]
        return [SomeOf(branches, (len(branches), len(branches)), replace=False, shuffle=True)]

    def chain(self, transforms: Iterable[Any]) -> Chain:
        """ToDtype and the Normalize after it are one step."""
        steps: list[Step] = []
        for step in super().chain(transforms).steps:
            if type(step) is Normalize and step.mean and step.std and steps and steps[-1] == NormalizeShares():
                steps[-1] = NormalizeShares(step.mean, step.std)
            else:
                steps.append(step)
        return Chain(tuple(steps))

    def adapter(self, transforms: list[Any], reasons: list[str]) -> Step:
        return FromTorchvision(_Torchvision(transforms, reasons))


class _OwnGenerator(TorchFunctionMode):
    """Hands `generator` to every draw in this thread. Other threads, and the global generator, notice nothing."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWING_LIKE:  # older versions of these take no generator
            like, func = args[0], _DRAWING_LIKE[func]
            args, kwargs = (*args[1:], like.shape), {"dtype": like.dtype, "device": like.device, **kwargs}
            kwargs.pop("memory_format", None)
        if func in _DRAWING and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


class _Torchvision(Library):
    def __init__(self, parts: list[Any], reasons: Sequence[str] = ()) -> None:
        self._parts = parts
        leaves = list(_leaves(parts))
        names = ([getattr(leaf, "__name__", type(leaf).__name__) for leaf in _leaves([part])] for part in parts)
        self.name = adapter_name("from_torchvision", names, reasons)
        # RandAugment and its kin refuse masks, and so the tracer too.
        self._takes_masks = not any(type(leaf).__module__.endswith("._auto_augment") for leaf in leaves)

    def __call__(self, fields: Payload, draws: Draws) -> Payload:
        from torchvision import tv_tensors

        shape = fields.image.shape[:2]
        target: dict[str, Any] = {}
        if fields.tracer is not None and self._takes_masks:
            target["tracer"] = [tv_tensors.Mask(plane) for plane in fields.tracer]
        if fields.semantic is not None:
            target["semantic"] = tv_tensors.Mask(fields.semantic)
        if fields.boxes is not None:
            target["boxes"] = tv_tensors.BoundingBoxes(fields.boxes, format="XYXY", canvas_size=shape)
            target["labels"] = torch.from_numpy(fields.rows)  # so that SanitizeBoundingBoxes tells which it kept
        if fields.keypoints is not None:
            target["keypoints"] = tv_tensors.KeyPoints(fields.keypoints[:, :2].copy(), canvas_size=shape)
        # With a leading axis, which every transform of v2 takes for a clip that shares its draws.
        pixels = np.stack([fields.image, *fields.others]) if fields.others else fields.image
        image = tv_tensors.Image(torch.from_numpy(pixels).movedim(-1, -3))
        with _OwnGenerator(torch.Generator().manual_seed(draws.integer(0, 2**63 - 1))):
            for part in self._parts:
                image, target = part(image, target)
        tracer = target.get("tracer")
        if tracer is not None and tracer[0].element_size() < 4:
            raise ValueError(f"the transform turns masks into {tracer[0].dtype}; leave their type as it is")
        semantic, boxes, rows, keypoints = (
            target[name].numpy() if name in target else None for name in ("semantic", "boxes", "labels", "keypoints")
        )
        keypoints = None if keypoints is None else np.column_stack([keypoints, fields.keypoints[:, 2]])
        image = image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image
        image, *others = image if fields.others else [image]
        return Payload(
            image, tracer and (tracer[0].numpy(), tracer[1].numpy()), semantic, boxes, rows, keypoints, others
        )
