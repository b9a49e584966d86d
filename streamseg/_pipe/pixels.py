"""The methods that work on pixels. Each is documented on its step."""

from collections.abc import Callable
from typing import Any, Self

from streamseg._arguments import function
from streamseg._loading.program import Program
from streamseg._loading.streams import Fed
from streamseg._pipe.base import PipeBase, StepMethod
from streamseg._steps.color import AdjustColors, Normalize, PhotometricDistortion
from streamseg._steps.crop import Crop, Pad, RandomCrop
from streamseg._steps.custom import Views
from streamseg._steps.decode import Decode
from streamseg._steps.flip import Flip, RandomFlip
from streamseg._steps.resize import RandomResize, Resize
from streamseg._steps.step import Chain


class PixelMethods(PipeBase):
    decode = StepMethod(Decode)
    resize = StepMethod(Resize)
    random_resize = StepMethod(RandomResize)
    crop = StepMethod(Crop)
    random_crop = StepMethod(RandomCrop)
    flip = StepMethod(Flip)
    random_flip = StepMethod(RandomFlip)
    pad = StepMethod(Pad)
    adjust_colors = StepMethod(AdjustColors)
    photometric_distortion = StepMethod(PhotometricDistortion)
    normalize = StepMethod(Normalize)

    def views(self, *views: Callable[[Self], Any]) -> Self:
        """Make several versions of each sample, which is read once.

        Each of `views` is a function from a pipe to a pipe, such as `lambda view: view.flip()`. Each view
        has its own draws, labels and geometry. Later steps apply to every view, but `map` gets the
        whole sample. A second call multiplies the views, and its own vary fastest.
        """
        if not views:
            raise ValueError("views takes one function for each view, such as lambda view: view.flip()")
        return self._then(Views(tuple(self._lower("views", view) for view in views)))

    def _lower(self, method: str, sub_pipe: Callable[[Self], Any]) -> Chain:
        """The steps that `sub_pipe` adds."""
        blank = Program(Fed((), False), (), self._program.classes, may_have_pixels=True)
        result = function(method, sub_pipe)(type(self)(blank))  # type: ignore[call-arg]
        if not isinstance(result, PipeBase):
            raise TypeError(f"{method} takes functions from a pipe to a pipe, but one returned {result!r:.60}")
        program = result._program
        if program.source is not blank.source or len(program.calls) != len(program.chain.steps):
            raise ValueError(f"{method} takes steps on single samples only, got {'.'.join(program.calls)}")
        return program.chain
