"""Objects as one COCO file."""

from typing import Any

import msgspec

from streamseg._arguments import flag
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.stitcher import group_place
from streamseg._storage import absolute
from streamseg._structures.coco_documents import ImageRecords, document, image_records
from streamseg._structures.stitching import Stitched
from streamseg._typing import PathLike
from streamseg.writers._files import require_free, write_whole
from streamseg.writers._writer import Writer


class Coco(Writer):
    """Gathers all ranks' predicted objects, and writes one COCO file when it finishes.

    Images and categories have the source's own ids, masks are RLE, and a rotated box is a polygon of four corners.
    `sources.coco` reads the file, and its `annotations` are what pycocotools' `loadRes` takes.

    Args:
        pipe, overwrite: As in `LabelMaps`.
        path: The JSON file.
        results_only: Write only the list of annotations, as evaluation servers want it.
    """

    def __init__(self, pipe: Pipe[Any], path: PathLike, *, results_only: bool = False, overwrite: bool = False) -> None:
        super().__init__(pipe)
        self._path, self._overwrites = absolute(path), flag("overwrite", overwrite)
        self._is_results_only = flag("results_only", results_only)
        require_free(self._path, overwrite)
        if self._program.place() != group_place(self._program):
            raise ValueError(
                "the pipe is sharded, but there is no process group to gather one file over; start one, or give the "
                "writer the pipe without shard and the batches of all ranks"
            )
        self._images: list[ImageRecords] = []

    def _write(self, whole: Stitched) -> None:
        self._images.append(image_records(whole.identity, whole.shape, self._objects(whole)))

    def _finish(self) -> None:
        everyones, failure = self._gathered(self._images), None
        whole = document([image for images in everyones for image in images], self._program.classes)
        if group_place(self._program).rank == 0:
            try:
                data = msgspec.json.encode(whole["annotations"] if self._is_results_only else whole)
                write_whole(self._path, data, self._overwrites)
            except Exception as error:  # the other ranks wait to hear of it
                failure = error
        if (first := self._gathered(failure and f"{failure}")[0]) is not None:
            raise failure or OSError(f"rank 0 could not write {self._path}: {first}")
