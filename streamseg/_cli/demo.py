"""`streamseg demo`: train a tiny network for a few seconds."""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from torch import nn
from torch.nn import functional

from streamseg import sources
from streamseg._cli.datasets import add_source_arguments, one_layout, source_options
from streamseg._errors import DataError, printable
from streamseg._inspection.generated import CLASS_NAMES, write_shapes
from streamseg._loading.loader import Loader
from streamseg._pipe.pipe import Pipe
from streamseg._structures.batch import Batch
from streamseg._structures.sample import Sample

SUMMARY = "train a tiny network for a few seconds, and draw a batch"

_SIDE = 128
_BATCH_SIZE = 8
_SAMPLES_TO_COUNT_CLASSES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help="a data set with label maps (default: generated files)")
    parser.add_argument("--split", metavar="NAME", help="default: the training split")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to train (default: 5)")
    parser.add_argument("--workers", type=int, metavar="N", help="loader threads (default: one for each core, up to 8)")
    parser.add_argument(
        "-o", "--output", default="streamseg-demo.png", metavar="FILE", help="the picture (default: %(default)s)"
    )
    add_source_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> None:
    if not 0 < arguments.seconds < math.inf:
        raise ValueError(f"--seconds must be above 0, got {arguments.seconds}")
    if arguments.path is not None:
        _demonstrate(_with_label_maps(arguments), arguments, console)
        return
    if source_options(arguments) or arguments.labels or arguments.split:
        raise ValueError("options such as --labels and --num-classes describe your own files; give their path too")
    with tempfile.TemporaryDirectory(prefix="streamseg-demo-") as scratch:
        folder = Path(scratch)
        write_shapes(folder, count=64)
        source = sources.segmentation(folder / "images", folder / "labels", class_names=CLASS_NAMES)
        _demonstrate(source, arguments, console)


def _with_label_maps(arguments: argparse.Namespace) -> Pipe[Sample]:
    layout = one_layout(arguments)
    if layout.source == "labelme":
        layout = layout.given(semantic=True, masks=None)
    if _first_decoded(layout.pipe).semantic is None:
        problem = f"the demo needs label maps, but this is {layout.code}"
        fix = "give the image folder, and theirs as --labels"
        raise DataError(arguments.path, problem, kind="invalid", fix=fix)
    return layout.pipe


def _first_decoded(source: Pipe[Sample]) -> Sample:
    return next(iter(source.decode()))


def _demonstrate(source: Pipe[Sample], arguments: argparse.Namespace, console: Console) -> None:
    image = _first_decoded(source).image
    crops = (
        source.shuffle()
        .repeat()
        .decode()
        .random_resize(short=_SIDE, long=4 * _SIDE, scale=(0.75, 2.0))
        .random_crop(height=_SIDE, width=_SIDE, max_class_ratio=0.75)
        .random_flip()
    )
    is_photo = image.dtype == np.uint8 and image.shape[2] == 3
    scaled = crops.photometric_distortion().normalize() if is_photo else crops.standardize()
    train = scaled.batch(_BATCH_SIZE, stride=32)
    console.print("\n".join(map(printable, repr(train).split("\n"))))
    with console.status("Making the first batch (the first run ever also compiles for this CPU)"):
        next(iter(train)).show(size=_SIDE).save(arguments.output)
    classes = source.num_classes or _count_classes(source)
    with train.loader(arguments.workers) as loader:
        losses, speed = _train(loader, image.shape[2], classes, arguments.seconds, console)
        alone = _loading_speed(loader, min(arguments.seconds, 1.0))
    few = max(len(losses) // 10, 1)
    console.print(f"Loss: {statistics.mean(losses[:few]):.3f} at first, {statistics.mean(losses[-few:]):.3f} at last")
    console.print(f"Training: {len(losses)} steps at {speed:.0f} samples per second")
    console.print(f"The loader alone: {alone:.0f} samples per second")
    console.print(printable(f"A picture of a batch: {arguments.output}"))


def _count_classes(source: Pipe[Sample]) -> int:
    maps = (sample.semantic for sample in source.shuffle().take(_SAMPLES_TO_COUNT_CLASSES).decode())
    return max(int(ids[ids != source.ignore_index].max(initial=0)) for ids in maps) + 1


def _train(
    loader: Loader[Batch], channels: int, classes: int, seconds: float, console: Console
) -> tuple[list[float], float]:
    """Each step's loss, and samples per second."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(channels, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, classes, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    losses: list[float] = []
    columns = TextColumn("Training"), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console) as progress:
        task, start = progress.add_task("", total=seconds), time.perf_counter()
        for batch in loader:
            target = batch.semantic[:, ::4, ::4]  # the network's own stride
            is_labelled = target != batch.ignore_index
            if (largest := int((target * is_labelled).max())) >= classes:
                raise ValueError(f"a label holds class {largest}, which the first labels lack; give --num-classes")
            logits = model(batch.images.tensors)
            loss = functional.cross_entropy(logits, target, ignore_index=batch.ignore_index, reduction="sum")
            loss = loss / is_labelled.sum().clamp(min=1)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            losses.append(loss.item())
            elapsed = time.perf_counter() - start
            speed = len(losses) * _BATCH_SIZE / elapsed
            progress.update(task, completed=elapsed, description=f"loss {losses[-1]:.3f}, {speed:.0f} samples/s")
            if elapsed >= seconds:
                break
    return losses, speed


def _loading_speed(loader: Loader[Batch], seconds: float) -> float:
    samples, start = 0, time.perf_counter()
    for batch in loader:
        samples += len(batch)
        if (elapsed := time.perf_counter() - start) >= seconds:
            break
    return samples / elapsed
