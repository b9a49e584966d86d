"""Ultralytics' loaders and models beside ours, as JSON. Importing it patches other libraries, so it runs apart.

python ultralytics_peer.py FOLDER                    losses and statistics on made-up sets, for each task
python ultralytics_peer.py SET TASK DRAWS [JSON]     statistics at 640 on a set of 80 classes, with other settings
"""

import json
import os
import random
import sys
import tempfile
from itertools import islice
from pathlib import Path

CONFIG = tempfile.TemporaryDirectory()
os.environ.update(YOLO_OFFLINE="True", YOLO_VERBOSE="False", YOLO_CONFIG_DIR=CONFIG.name)

import numpy as np  # noqa: E402
import torch  # noqa: E402
from PIL import Image, ImageDraw  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.data.build import build_yolo_dataset  # noqa: E402
from ultralytics.nn import tasks  # noqa: E402

import streamseg as ss  # noqa: E402

SIZE, BATCH = 96, 16
POSES = {"kpt_shape": [3, 3], "flip_idx": [0, 2, 1]}
MODELS = {
    "detect": lambda: tasks.DetectionModel("yolov8n.yaml", nc=3, verbose=False),
    "segment": lambda: tasks.SegmentationModel("yolo26n-seg.yaml", nc=3, verbose=False),
    "pose": lambda: tasks.PoseModel("yolov8n-pose.yaml", nc=3, data_kpt_shape=(3, 3), verbose=False),
    "obb": lambda: tasks.OBBModel("yolov8n-obb.yaml", nc=3, verbose=False),
}


def write_set(root, task):
    """Corners lie on multiples of 4 pixels, so the two ways to fill a polygon give the same shrunk masks."""
    rng = np.random.default_rng(0)
    (root / "labels/train").mkdir(parents=True)
    (root / "images/train").mkdir(parents=True)
    for number in range(32):
        size, rows = rng.permutation([SIZE, 8 * rng.integers(8, 13)]), []
        image = Image.fromarray((rng.integers(0, 200, 3) + rng.integers(0, 40, (*size[::-1], 3))).astype(np.uint8))
        for label in rng.permutation(3)[: number % 4]:
            sides = 8 * np.array([label + 3, label + 2])
            centre = 4 * rng.integers(6, size // 4 - 5)
            ring = sides * np.array([(-1, -1), (1, -1), (1, 0), (0, 0), (0, 1), (-1, 1)]) / 2 + centre
            if task == "obb":
                turned = (np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]).real * sides[0] + [-8j, -8j, 8j, 8j]) / 2
                ring = (turned * np.exp(1j * rng.uniform(0, 7)))[:, None].view(float) + centre
            ImageDraw.Draw(image).polygon(ring.ravel().tolist(), tuple(rng.integers(0, 256, 3).tolist()))
            values = (ring / size).ravel() if task in ("segment", "obb") else [*centre / size, *sides / size]
            points = np.c_[((ring[:3] + centre) / 2) / size, [2, 1, 2]].ravel() if task == "pose" else []
            rows.append(" ".join(map(str, [label, *values, *points])) + "\n")
        image.save(root / f"images/train/{number:02}.png")
        (root / f"labels/train/{number:02}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text(json.dumps({"train": "images/train", "nc": 3} | (POSES if task == "pose" else {})))


def their_set(root, task, size, mode="train", rect=False, **settings):
    data = {"names": {number: str(number) for number in range(80)}, "nc": 80, "channels": 3} | POSES
    config = get_cfg(overrides={"imgsz": size, "task": task, "augmentations": [], **settings})
    return build_yolo_dataset(config, str(root / "images/train"), 1 if rect else BATCH, data, mode, rect)


def their_batches(dataset):
    random.seed(0), np.random.seed(0)  # noqa: NPY002
    order = np.random.default_rng(0)
    while True:
        for indices in order.permutation(len(dataset)).reshape(-1, BATCH).tolist():
            yield dataset.collate_fn([dataset[index] for index in indices])


def our_batches(root, task, size, **settings):
    source = ss.sources.yolo(root, masks=task == "segment").shuffle().repeat()
    return iter(ss.recipes.yolo_train(source, size, **settings).batch(BATCH).map(ss.interop.to_ultralytics))


def statistics(batches, draws):
    """For each measure, its mean over the images and that mean's standard error."""
    rows = []
    for batch in islice(batches, draws // BATCH):
        for number, image in enumerate(batch["img"][..., ::4, ::4].numpy().astype(np.float32)):
            is_own = batch["batch_idx"].numpy() == number
            sides, brightest = batch["bboxes"].numpy()[is_own, 2:4], image.max(0)
            sizes, chroma = np.sqrt(sides.prod(1)), brightest - image.min(0)
            greys = np.bincount(brightest[chroma == 0].astype(int), minlength=256)[60:170]
            row = {"boxes": len(sizes), "small boxes": (sizes < 0.1).sum(), "large boxes": (sizes > 0.3).sum()}
            row |= {"sum of sides": sizes.sum(), "fill": greys.max() / chroma.size, "chroma": chroma.mean()}
            row |= dict(zip(("red", "green", "blue"), image.mean((1, 2)), strict=True))
            row |= {"mask area": (batch["masks"][number] > 0).float().mean()} if "masks" in batch else {}
            row |= {"keypoints": (batch["keypoints"][is_own, :, 2] > 0).sum()} if "keypoints" in batch else {}
            rows.append([*map(float, row.values())])
    means, errors = np.mean(rows, 0).tolist(), (np.std(rows, 0) / len(rows) ** 0.5).tolist()
    return dict(zip(row, zip(means, errors, strict=True), strict=True))


def both_statistics(root, task, size, draws, **settings):
    theirs = their_batches(their_set(root, task, size, **settings))
    return [statistics(batches, draws) for batches in (our_batches(root, task, size, **settings), theirs)]


def losses(root, task):
    """Of one model on our unaugmented batch and on its own; and how far a step on a mosaic moves its weights."""
    torch.manual_seed(0)
    model, dataset = MODELS[task]().train(), their_set(root, task, SIZE, "val")
    model.args = get_cfg()

    def loss(batch):
        return model(batch | {"img": batch["img"].float() / 255})[0]

    source = ss.sources.yolo(root, masks=task == "segment")
    ours = ss.recipes.yolo_test(source, SIZE).batch(4).map(ss.interop.to_ultralytics)[0]
    theirs = dataset.collate_fn([dataset[index] for index in range(4)])
    with torch.no_grad():
        found = {"losses": [loss(batch).tolist() for batch in (ours, theirs)]}
    keys = [key for key in theirs if isinstance(theirs[key], torch.Tensor)]
    found["forms"] = [{key: [*batch[key].shape] for key in keys} for batch in (ours, theirs)]
    found["ratio_pad"] = [batch["ratio_pad"] for batch in (ours, theirs)]
    first = next(model.parameters())
    before, mixed = first.detach().clone(), {"mixup": 0.5, "copy_paste": 0.5 * (task == "segment")}
    loss(ss.recipes.yolo_train(source, SIZE, **mixed).batch(2).map(ss.interop.to_ultralytics)[0]).sum().backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()
    return found | {"step": float((first.detach() - before).abs().max())}


def rect_shapes(root):
    """At a size to which the images must be resized."""
    pipe = ss.recipes.yolo_test(ss.sources.yolo(root), 125, rect=True).batch(1).map(ss.interop.to_ultralytics)
    dataset = their_set(root, "detect", 125, "val", rect=True)
    theirs = [dataset.collate_fn([dataset[index]]) for index in range(len(dataset))]
    return [{b["im_file"][0]: [*b["img"].shape, *b["bboxes"].ravel().tolist()] for b in own} for own in (pipe, theirs)]


def main(folder, task=None, draws=0, settings="{}"):
    if task is not None:
        return both_statistics(Path(folder), task, 640, int(draws), **json.loads(settings))
    results = {}
    for task in MODELS:
        write_set(root := Path(folder, task), task)
        results[task] = losses(root, task) | {"statistics": both_statistics(root, task, SIZE, 192)}
    return results | {"rect": rect_shapes(Path(folder, "detect"))}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
