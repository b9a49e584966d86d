"""Train a small detector from nothing with YOLO's recipe, and score it in the original images' pixels.

python examples/train_detector.py [YOLO_SET]    (without one, it draws its own discs and squares)
"""

import sys

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional

import streamseg as ss

SIZE, STRIDE = 64, 8


def drawn_scene(number):
    rng, boxes = np.random.default_rng(number), []
    image, labels = Image.fromarray(rng.integers(40, 90, (72, 96, 3), np.uint8)), rng.integers(0, 2, 2)
    draw = ImageDraw.Draw(image)
    for label, left in zip(labels, (2, 50), strict=True):
        x, y, side = left + rng.integers(12), rng.integers(2, 36), rng.integers(20, 33)
        (draw.rectangle if label else draw.ellipse)((x, y, x + side - 1, y + side - 1), ("gold", "skyblue")[label])
        boxes.append((x, y, x + side, y + side))
    return ss.Sample(image=np.array(image), instances=ss.Instances(boxes, labels))


def detector(classes):
    """For each cell of STRIDE pixels: its distances to a box's four sides, and a score for each class."""
    layers = []
    for before, after, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1), (32, 32, 1)):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 4 + classes, 1))


def predict(model, batch):
    """(B, rows, columns, 4) xyxy in pixels, and (B, rows, columns, classes) logits."""
    output = model(batch.images.tensors / 255).permute(0, 2, 3, 1)
    centres = torch.cartesian_prod(*map(torch.arange, output.shape[1:3])).flip(1).view(*output.shape[1:3], 2) + 0.5
    return torch.cat([centres - 1 - output[..., :2], centres + 1 + output[..., 2:4]], -1) * STRIDE, output[..., 4:]


def loss_of(model, batch):
    """The cell that holds an object's centre must find it."""
    (boxes, logits), objects = predict(model, batch), batch.pad_instances()
    true, wanted = objects.boxes[objects.is_valid], torch.zeros_like(logits)
    x, y = ((true[:, :2] + true[:, 2:]) / (2 * STRIDE)).long().T
    cells = objects.is_valid.nonzero()[:, 0], y, x
    wanted[(*cells, objects.labels[objects.is_valid])] = 1
    total = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
    return (total + (boxes[cells] - true).abs().sum() / STRIDE) / max(len(true), 1)


def share_found(model, source):
    """Of all objects, those that the best guesses meet with their class and an IoU over a half."""
    found = []
    for batch in ss.recipes.yolo_test(source, SIZE).batch(16).loader():
        boxes, logits = predict(model, batch)
        scores, labels = logits.max(-1)
        peaks = scores.masked_fill(scores < functional.max_pool2d(scores, 3, 1, 1), -torch.inf).flatten(1)
        guesses = batch.restore_boxes(boxes.flatten(1, 2))
        for row, objects in enumerate(batch.instances):
            best, true = peaks[row].argsort(descending=True)[: len(objects)], originals(batch)[row][:, None]
            guess = guesses[row][best]
            shared = (true[..., 2:].minimum(guess[:, 2:]) - true[..., :2].maximum(guess[:, :2])).clamp(0).prod(-1)
            areas = sum((own[..., 2:] - own[..., :2]).prod(-1) for own in (true, guess))
            found += ((shared > (areas - shared) / 2) & (labels[row].flatten()[best] == objects.labels[:, None])).any(1)
    return float(np.mean(found))


def originals(batch):
    return batch.restore_boxes([objects.boxes for objects in batch.instances])


def main(path=None, epochs=12):
    if path is None:
        train, validation = ss.sources.samples([drawn_scene(number) for number in range(160)]).split((0.8, 0.2))
    else:
        train, validation = (ss.sources.yolo(path, split) for split in ("train", "val"))
    torch.manual_seed(0)
    model = detector(train.num_classes or 2)
    # The last quarter of the epochs has no mosaics.
    loader = ss.recipes.yolo_train(train.shuffle(), SIZE, strong_epochs=epochs * 3 // 4).batch(8).loader()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, epochs * len(loader))
    for epoch in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            (loss := loss_of(model, batch)).backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: loss {loss.item():.2f}")
    with torch.no_grad():
        print(f"share of the validation objects that are found: {share_found(model.eval(), validation):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
