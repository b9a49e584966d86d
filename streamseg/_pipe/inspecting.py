"""The methods that look inside a pipe. None moves its epoch, or that of any loader."""

from collections.abc import Sequence
from typing import Any, Literal

from PIL.Image import Image

from streamseg import _seam
from streamseg._pipe.base import PipeBase


class InspectingMethods(PipeBase):
    def show(
        self, n: int = 8, *, epoch: int | None = None, size: int = 256, class_names: Sequence[str] | None = None
    ) -> Image:
        """A picture of the first `n` samples, with a legend. Jupyter displays it, and `.save(file)` writes it.

        Those of a batched pipe are drawn as they lie in their batches. An undecoded pipe is decoded.

        Args:
            epoch: By default 0, or the pinned one.
            size: The longer side of each panel, in pixels.
            class_names: By class id. The default is the source's.
        """
        return _seam.show_pipe(self._program, n, epoch, size, class_names)

    def show_steps(
        self,
        key: str | None = None,
        *,
        epoch: int | None = None,
        occurrence: int = 0,
        size: int = 256,
        class_names: Sequence[str] | None = None,
    ) -> Image:
        """A picture of one sample after each step: by default the epoch's first. See `replay` and `show`."""
        return _seam.show_steps(self._program, key, epoch, occurrence, size, class_names)

    def replay(self, key: str, *, epoch: int | None = None, occurrence: int = 0) -> Any:
        """The sample that the source calls `key`, just as it enters its batch in `epoch`, with the same draws.

        Only that sample is decoded, whichever rank it belongs to. A stream without a listing, or with
        `through`, is read from its start on this rank until the key comes.

        Args:
            epoch: By default 0, or the pinned one. An endless pipe has only epoch 0.
            occurrence: Which of its turns in the epoch, counted from 0, if it has several, as under `repeat`.

        Raises:
            KeyError: The epoch does not hold it.
        """
        return _seam.replay(self._program, key, epoch, occurrence)

    def profile(
        self,
        workers: int | Sequence[int] | None = None,
        *,
        executor: Literal["threads", "processes"] = "threads",
        seconds: float = 1.0,
    ) -> "_seam.Profile":
        """Run the pipe, and measure each stage's time, what is fused, the throughput and the share of padding.

        Args:
            workers: The worker counts whose throughput to measure. The default is 0, then 1, 2, 4, … up to
                `loader`'s default.
            executor: As in `loader`.
            seconds: How long to measure the stages, and then each worker count.
        """
        return _seam.profile(self._program, workers, executor, seconds)
