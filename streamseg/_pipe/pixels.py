"""The methods that work on pixels. Each is documented on its step."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from streamseg._arguments import function, number, numbers
from streamseg._loading.program import Program
from streamseg._pipe.base import PipeBase, StepMethod
from streamseg._steps import color_jitter as colors
from streamseg._steps.area_crop import RandomAreaCrop, RandomResizedCrop
from streamseg._steps.blur import GaussianBlur, RandomGaussianBlur
from streamseg._steps.color import AdjustColors, Normalize, PhotometricDistortion
from streamseg._steps.crop import CenterCrop, Crop, Pad, RandomCrop, RandomSizeCrop
from streamseg._steps.custom import OneOf, Views
from streamseg._steps.decode import Decode
from streamseg._steps.flip import Flip, RandomFlip
from streamseg._steps.large_scale_jitter import LargeScaleJitter
from streamseg._steps.patch_masks import RandomBlockMask, RandomPatchMask
from streamseg._steps.pretext import PatchViews, RotationViews
from streamseg._steps.resize import BatchRandomResize, RandomResize, RandomShortSide, Resize
from streamseg._steps.step import Chain, Step
from streamseg._steps.warp import Affine, RandomAffine, RandomRotate, Rotate


class PixelMethods(PipeBase):
    decode = StepMethod(Decode)
    resize = StepMethod(Resize)
    random_resize = StepMethod(RandomResize)
    random_short_side = StepMethod(RandomShortSide)
    batch_random_resize = StepMethod(BatchRandomResize)
    crop = StepMethod(Crop)
    center_crop = StepMethod(CenterCrop)
    random_crop = StepMethod(RandomCrop)
    random_size_crop = StepMethod(RandomSizeCrop)
    random_area_crop = StepMethod(RandomAreaCrop)
    random_resized_crop = StepMethod(RandomResizedCrop)
    large_scale_jitter = StepMethod(LargeScaleJitter)
    flip = StepMethod(Flip)
    random_flip = StepMethod(RandomFlip)
    rotate = StepMethod(Rotate)
    random_rotate = StepMethod(RandomRotate)
    affine = StepMethod(Affine)
    random_affine = StepMethod(RandomAffine)
    pad = StepMethod(Pad)
    adjust_colors = StepMethod(AdjustColors)
    photometric_distortion = StepMethod(PhotometricDistortion)
    enhance_colors = StepMethod(colors.EnhanceColors)
    color_jitter = StepMethod(colors.ColorJitter)
    grayscale = StepMethod(colors.Grayscale)
    random_grayscale = StepMethod(colors.RandomGrayscale)
    gaussian_blur = StepMethod(GaussianBlur)
    random_gaussian_blur = StepMethod(RandomGaussianBlur)
    solarize = StepMethod(colors.Solarize)
    random_solarize = StepMethod(colors.RandomSolarize)
    normalize = StepMethod(Normalize)
    random_patch_mask = StepMethod(RandomPatchMask)
    random_block_mask = StepMethod(RandomBlockMask)
    rotation_views = StepMethod(RotationViews)
    patch_views = StepMethod(PatchViews)

    def views(self, *views: Callable[[Self], Any]) -> Self:
        """Make several versions of each sample, which is read once.

        Each of `views` is a function from a pipe to a pipe, such as `lambda view: view.flip()`. Each view
        has its own draws, labels and geometry. Later steps apply to every view, but `map` gets the
        whole sample. A second call multiplies the views, and its own vary fastest.
        """
        if not views:
            raise ValueError("views takes one function for each view, such as lambda view: view.flip()")
        return self._then(Views(tuple(self._lower("views", view) for view in views)))

    def one_of(self, *branches: Callable[[Self], Any], weights: Sequence[float] | None = None) -> Self:
        """Send each sample through one of `branches`, which are functions from a pipe to a pipe.

        `lambda branch: branch` leaves it as it is. `weights` are the odds; by default they are equal.
        """
        odds = (1.0,) * len(branches) if weights is None else numbers("weights", weights)
        if len(odds) != len(branches) or sum(number("weights", weight, 0) for weight in odds) == 0:
            raise ValueError("one_of takes at least one function, and one weight for each, not all 0")
        return self._then(OneOf(tuple(self._lower("one_of", branch) for branch in branches), odds))

    def _then(self, step: Step) -> Self:
        _require_known_classes(self._program, step)
        return super()._then(step)

    def _lower(self, method: str, sub_pipe: Callable[[Self], Any]) -> Chain:
        """The steps that `sub_pipe` adds."""
        blank = Program(self._program.source, (), self._program.classes, may_have_pixels=True)
        result = function(method, sub_pipe)(self._of(blank))
        if not isinstance(result, PipeBase):
            raise TypeError(f"{method} takes functions from a pipe to a pipe, but one returned {result!r:.60}")
        program = result._program
        if program.source is not blank.source or len(program.calls) != len(program.chain.steps):
            raise ValueError(f"{method} takes steps on single samples only, got {'.'.join(program.calls)}")
        return program.chain


def _require_known_classes(program: Program, step: Step) -> None:
    """A sub-pipe cannot tell whether a map before it has changed the ids, so it is checked when it joins its pipe."""
    count, is_sub_pipe = program.classes.number, len(program.calls) == len(program.chain.steps)
    if not count or is_sub_pipe or Chain((*program.chain.earlier, *program.chain.steps, step)).has_user_code:
        return
    for inner in Chain((step,)).all_steps():
        inner.require_classes(count)
