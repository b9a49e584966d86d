"""COCO's results formats."""

import os
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from torch import Tensor

from streamseg._arguments import flag
from streamseg._formats.rle import encode_masks
from streamseg._loading.passes import one_pass
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._structures.batch import Batch
from streamseg._structures.coco_documents import document, image_records
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike
from streamseg.writers._stored_ids import written_classes

PerSample = Sequence[Tensor] | Tensor
_SHAPES = {"labels": (1, None), "scores": (1, None), "boxes": (2, 4), "masks": (3, None), "keypoints": (3, 3)}


def to_coco_truth(source: Pipe[Sample], *, stored_ids: bool | None = None) -> COCO:
    """The objects of any source, as pycocotools' truth for what `writers.Coco` writes. It decodes each image once.

    Args:
        source: Before any resize, tiles, `shard` or `batch`. Give a COCO source `crowd="keep"` for the official score.
        stored_ids: As for the writer.
    """
    if not isinstance(source, Pipe) or program_of(source).place().world_size > 1:
        raise TypeError("to_coco_truth takes the whole source, before shard")
    program, images = program_of(source), []
    classes, is_stored = written_classes(program, stored_ids, program.classes.category_ids)
    for listed in one_pass(program):
        sample = listed.decoded() if isinstance(listed, Sample) and listed.decoder else listed
        if not isinstance(sample, Sample) or "instances" not in sample.fields or sample.canvas().moves:
            raise ValueError("to_coco_truth takes samples with instances, before any resize, crop, tiles or batch")
        shape, objects = sample.canvas().shape, sample.fields["instances"]
        images.append(image_records(sample.identity, shape, objects, classes, is_stored))
    truth = COCO()
    truth.dataset = document(images, classes)
    with redirect_stdout(None):
        truth.createIndex()
    return truth


def to_coco_results(
    batch: Batch,
    *,
    labels: PerSample,
    scores: PerSample,
    boxes: PerSample | None = None,
    masks: PerSample | None = None,
    keypoints: PerSample | None = None,
    stored_ids: bool | None = None,
) -> list[dict[str, Any]]:
    """JSON-safe records for `COCO.loadRes`, with the file's own ids. Fillers are left out.

    The images of joined pipes have their keys as ids, as in `to_coco_truth`.
    Each argument has one entry for each sample, **in the original image's pixels**: see `Batch.restore_boxes`,
    `restore_dense` and `restore_keypoints`.

    Args:
        labels, scores: (N,) each.
        boxes: (N, 4) xyxy.
        masks: (N, H, W) bool.
        keypoints: (N, K, 3).
        stored_ids: Under `contiguous_ids`, take labels back to the file's category ids. False leaves them as they are.
            It is true by default, but must be given if a map has given objects other classes.
    """
    given = {"labels": labels, "scores": scores, "boxes": boxes, "masks": masks, "keypoints": keypoints}
    results: list[dict[str, Any]] = []
    for image_id, fields in _real_samples(batch, {n: v for n, v in given.items() if v is not None}, stored_ids):
        columns = {"category_id": fields["labels"].tolist(), "score": fields["scores"].tolist()}
        if boxes is not None:
            corners = fields["boxes"].astype(np.float64)
            columns["bbox"] = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()
        if masks is not None:
            columns["segmentation"] = encode_masks(fields["masks"])
        if keypoints is not None:
            columns["keypoints"] = [points.ravel().tolist() for points in fields["keypoints"]]
        rows = zip(*columns.values(), strict=True)
        results += [{"image_id": image_id, **dict(zip(columns, row, strict=True))} for row in rows]
    return results


def to_coco_panoptic(
    batch: Batch, folder: PathLike, *, labels: PerSample, masks: PerSample, stored_ids: bool | None = None
) -> list[dict[str, Any]]:
    """Write each image's panoptic PNG into `folder`, and return the records for a results file's `annotations`.

    The other arguments are as in `to_coco_results`. Where masks overlap, the earlier one wins.
    """
    os.makedirs(folder, exist_ok=True)
    records = []
    for image_id, fields in _real_samples(batch, {"labels": labels, "masks": masks}, stored_ids):
        ids = np.zeros(fields["masks"].shape[1:], "<u4")
        segments = []
        for number, (mask, label) in enumerate(zip(fields["masks"], fields["labels"].tolist(), strict=True), 1):
            if (own := mask & (ids == 0)).any():
                ids[own] = number
                segments.append({"id": number, "category_id": label, "area": int(own.sum())})
        # An id that is text is spelled in hex, so that it can name no other folder.
        name = f"{image_id:012}.png" if isinstance(image_id, int) else f"{image_id.encode().hex()}.png"
        Image.fromarray(ids[..., None].view(np.uint8)[..., :3]).save(os.path.join(folder, name))
        records.append({"image_id": image_id, "file_name": name, "segments_info": segments})
    return records


def _real_samples(
    batch: Batch, given: dict[str, PerSample], stored_ids: bool | None
) -> Iterator[tuple[int | str, dict[str, Array]]]:
    """Each image id with its checked arrays, in which `labels` are category ids."""
    if wrong := [name for name, values in given.items() if len(values) != len(batch)]:
        raise ValueError(f"{wrong[0]} must have one entry for each of the batch's {len(batch)} samples")
    for i, (meta, is_filler) in enumerate(zip(batch.meta, batch.is_filler.tolist(), strict=True)):
        if is_filler:
            continue
        tensors = {name: values[i].cpu() for name, values in given.items()}  # an Apple GPU has no float64
        fields = {name: (t.double() if t.is_floating_point() else t).numpy(force=True) for name, t in tensors.items()}
        for name, (dimensions, last) in _SHAPES.items():
            if name in fields and (fields[name].ndim != dimensions or last not in (None, fields[name].shape[-1])):
                raise ValueError(f"{name} has the wrong shape for one sample, {fields[name].shape}; see the docstring")
        if len({len(values) for values in fields.values()}) > 1 or fields["labels"].dtype.kind == "f":
            raise ValueError(f"{', '.join(fields)} must have one row for each object of {meta.key!r}, and whole labels")
        if "masks" in fields and (fields["masks"].dtype != np.bool_ or fields["masks"].shape[1:] != meta.ori_shape):
            raise ValueError(f"masks must be bool at the original size {meta.ori_shape}; use batch.restore_dense")
        identity = batch.histories[i].identity
        if (category_ids := identity.category_ids) and (stored_ids is None or flag("stored_ids", stored_ids)):
            if stored_ids is None and identity.is_renumbered:
                raise ValueError(
                    f"a map has changed the classes of {meta.key!r}; give stored_ids=True if the labels here are the "
                    "source's classes, or stored_ids=False to write them as they are"
                )
            if not ((fields["labels"] >= 0) & (fields["labels"] < len(category_ids))).all():
                raise ValueError(f"labels must be 0 to {len(category_ids) - 1}, as the source numbers its categories")
            fields["labels"] = np.array([category_ids[label] for label in fields["labels"].tolist()], object)
        yield identity.result_id, fields
