"""mmengine's Runner trains and validates on loaders, and resumes from its latest checkpoint.

python examples/train_mmengine.py IMAGES LABELS CLASSES OUTPUT
"""

import sys
from functools import partial

import torch
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch.nn.functional import cross_entropy

import streamseg as ss


class Segmenter(BaseModel):
    def __init__(self, classes):
        super().__init__()
        self.network = torch.nn.Conv2d(3, classes, 3, padding=1)

    def forward(self, inputs, data_samples, mode):
        logits, labels = self.network(torch.stack(inputs)), torch.cat([one.gt_sem_seg.data for one in data_samples])
        if mode == "loss":
            return {"loss": cross_entropy(logits, labels, ignore_index=255)}
        return [{"is_right": (own.argmax(0) == truth)[truth != 255]} for own, truth in zip(logits, labels, strict=True)]


class Accuracy(BaseMetric):
    default_prefix = "pixels"

    def process(self, data_batch, data_samples):
        self.results += [one["is_right"].cpu() for one in data_samples]  # one for each sample: fillers are cut off

    def compute_metrics(self, results):
        return {"accuracy": float(torch.cat(results).float().mean()), "images": len(results)}


def pipes(images, labels, classes):
    source = ss.sources.segmentation(images, labels, num_classes=classes).shard().decode()
    source, pack = source.resize(height=32, width=32).normalize(), partial(ss.interop.to_mmseg, version="1.x")
    return source.shuffle().random_flip().batch(4).map(pack), source.batch(4).map(pack)


def make_runner(train, validation, classes, output, **options):
    options = {"train_cfg": {"by_epoch": True, "max_epochs": 3}, "resume": True} | options
    return Runner(
        Segmenter(classes),
        str(output),
        train_dataloader=train.loader(),
        optim_wrapper={"optimizer": {"type": "Adam", "lr": 0.05}},
        val_dataloader=validation.loader(),
        val_cfg={},
        val_evaluator=[Accuracy()],
        **options,
    )


if __name__ == "__main__":
    images, labels, classes, output = sys.argv[1:]
    runner = make_runner(*pipes(images, labels, int(classes)), int(classes), output)
    runner.train()
    print(runner.val())
