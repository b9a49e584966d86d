"""Feeds the truth back as the prediction, on one rank and then on three: predicting.py DATA OUT"""

import sys
from pathlib import Path

import torch.distributed as dist
from torch.multiprocessing import start_processes
from torchmetrics.classification import MulticlassJaccardIndex
from volumes import content, scans

import streamseg as ss


def written(writer_of, pipe, predict):
    with writer_of(pipe) as writer:
        return [whole for batch in pipe for whole in writer.add(batch, predict(batch))]


def main(data, out):
    maps = ss.sources.segmentation(data / "images", data / "labels", num_classes=4).decode()
    objects = ss.sources.coco(data / "images", data / "a.json", masks=True).decode()
    images, labels = out.parent / "scans/images", out.parent / "scans/labels"
    slices = ss.sources.slices(images, labels).shuffle().decode()
    for name, pipe in (("slices", slices), ("tiled_slices", slices.tiles(height=8, width=8))):
        pipe = pipe.random_flip().shard().batch(2)
        written(lambda pipe, at=out / name: ss.writers.Volumes(pipe, at), pipe, lambda b: b.semantic)
        assert all(content(out / name / label.name) == content(label) for label in labels.iterdir())
    for name, cut in (("whole", lambda pipe: pipe), ("tiles", lambda pipe: pipe.tiles(height=32, width=32, stride=24))):
        metric = MulticlassJaccardIndex(4, ignore_index=255)
        pipe = cut(maps).random_flip().shard().batch(3)
        for whole in written(lambda pipe, at=out / name: ss.writers.LabelMaps(pipe, at), pipe, lambda b: b.semantic):
            metric.update(whole.prediction[None], whole.semantic[None])
        assert metric.compute() == 1
        pipe = cut(objects).random_flip().shard().batch(3)
        written(lambda pipe, at=out / f"{name}.json": ss.writers.Coco(pipe, at), pipe, lambda b: b.instances)
        assert (out / f"{name}.json").exists()
        written(lambda pipe, at=out / name: ss.writers.Yolo(pipe, at), pipe, lambda b: b.instances)


def on_rank(rank, data, out):
    dist.init_process_group("gloo", f"file://{out / 'store'}", rank=rank, world_size=3)
    main(data, out / "three")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    scans(out / "scans", 5)
    main(data, out / "one")
    start_processes(on_rank, (data, out), 3, start_method="fork")  # which saves three imports of torch
