"""Objects as one COCO file."""

from itertools import chain
from typing import Any

from streamseg._arguments import flag
from streamseg._pipe.gathering import gathered
from streamseg._pipe.pipe import Pipe
from streamseg._storage import absolute
from streamseg._structures.coco_documents import ImageRecords, document, image_records
from streamseg._structures.stitching import Stitched
from streamseg._typing import PathLike
from streamseg.writers._files import require_free, require_group, write_on_first_rank
from streamseg.writers._stored_ids import written_classes
from streamseg.writers._writer import Writer


class Coco(Writer):
    """Gathers all ranks' predicted objects, and writes one COCO file when it finishes.

    Images and categories have the source's own ids, masks are RLE, and a rotated box is a polygon of four corners.
    The images of joined pipes have their keys as ids.
    `sources.coco` reads the file, and its `annotations` are what pycocotools' `loadRes` takes.

    Args:
        pipe, stored_ids, overwrite: As in `LabelMaps`.
        path: The JSON file.
        results_only: Write only the list of annotations, as evaluation servers want it.
    """

    def __init__(
        self,
        pipe: Pipe[Any],
        path: PathLike,
        *,
        results_only: bool = False,
        stored_ids: bool | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__(pipe)
        self._path, self._overwrites = absolute(path), flag("overwrite", overwrite)
        self._is_results_only = flag("results_only", results_only)
        self._classes, self._is_stored = written_classes(self._program, stored_ids, self._classes.category_ids)
        require_free(self._path, overwrite)
        require_group(self._program)
        self._images: list[ImageRecords] = []

    def _write(self, whole: Stitched) -> None:
        objects = self._objects(whole)
        self._images.append(image_records(whole.identity, whole.shape, objects, self._classes, self._is_stored))

    def _finish(self) -> None:
        super()._finish()
        whole = document(chain.from_iterable(gathered(self._program, self._images)), self._classes)
        kept = whole["annotations"] if self._is_results_only else whole
        write_on_first_rank(self._program, self._path, kept, self._overwrites)
