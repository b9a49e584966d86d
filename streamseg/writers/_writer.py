"""What all writers share."""

from abc import ABC, abstractmethod
from typing import Any, Self

from streamseg._fields.instances import Instances, objects_of
from streamseg._fields.objects import Objects
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.stitcher import Stitcher
from streamseg._structures.batch import Batch
from streamseg._structures.stitching import Stitched


class Output(ABC):
    """One pass's results from all ranks, which are whole once it has finished."""

    def __init__(self, pipe: Pipe[Any]) -> None:
        if not isinstance(pipe, Pipe):
            raise TypeError(f"a writer takes the pipe that makes the batches, got a {type(pipe).__name__}")
        self._program, self._is_finished = program_of(pipe), False
        self._classes = self._program.classes

    def finish(self) -> None:
        """Wait until all ranks' results are written. It raises a ValueError if one is incomplete or came twice."""
        if not self._is_finished:
            self._is_finished = True
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:  # else the other ranks may never come
            self.finish()

    @abstractmethod
    def _finish(self) -> None: ...

    def _require_unfinished(self) -> None:
        if self._is_finished:
            raise ValueError("this writer has finished; make a new one for another pass")


class Writer(Output):
    """What every writer does. Use one in a `with` block, or call `finish` after the last batch.

    Under a process group, every rank makes the same writer and calls `add` at every step.
    """

    def __init__(self, pipe: Pipe[Any]) -> None:
        super().__init__(pipe)
        self._stitcher = Stitcher(pipe)

    def add(self, batch: Batch, prediction: Any) -> list[Stitched]:
        """Write the images that this batch completes, and return them. The arguments are those of `Stitcher.add`."""
        wholes = self._stitcher.add(batch, prediction)
        for whole in wholes:
            self.write(whole)
        return wholes

    def write(self, whole: Stitched) -> None:
        """Write one image that a `Stitcher` of your own has returned."""
        if not isinstance(whole, Stitched):
            raise TypeError(f"write takes an ss.Stitched, got a {type(whole).__name__}; for a batch, use add")
        self._require_unfinished()
        self._write(whole)

    @abstractmethod
    def _write(self, whole: Stitched) -> None: ...

    def _finish(self) -> None:
        self._stitcher.finish()

    def _objects(self, whole: Stitched) -> Objects:
        if not isinstance(whole.prediction, Instances):
            raise TypeError(f"{type(self).__name__} writes objects; give an ss.Instances for each sample")
        labels, count = whole.prediction.labels, self._classes.number
        if len(strange := labels[(labels < 0) | (labels >= (count or 2**63))]):
            raise ValueError(f"the prediction for {whole.key!r} has the label {strange[0]}, which the source lacks")
        return objects_of(whole.prediction)
