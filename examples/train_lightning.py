"""Lightning takes the loader as it is, and keeps its state in each checkpoint.

python examples/train_lightning.py IMAGES LABELS CLASSES [CHECKPOINT]
"""

import sys

import lightning
import torch
from torch.nn.functional import cross_entropy

import streamseg as ss


class Segmenter(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.network = torch.nn.Conv2d(3, classes, 3, padding=1)

    def training_step(self, batch):
        return cross_entropy(self.network(batch.images.tensors), batch.semantic, ignore_index=batch.ignore_index)

    def validation_step(self, batch):
        counts = (batch.semantic != batch.ignore_index) & ~batch.is_filler[:, None, None]
        is_right = self.network(batch.images.tensors).argmax(1) == batch.semantic
        accuracy = (is_right & counts).sum() / counts.sum().clamp(min=1)
        self.log("accuracy", accuracy, batch_size=int(counts.sum()), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def loaders(images, labels, classes):
    source = ss.sources.segmentation(images, labels, num_classes=classes).shard().decode().resize(short=64).normalize()
    return source.shuffle().random_crop(height=64, width=64).batch(6).loader(), source.batch(6).loader()


if __name__ == "__main__":
    images, labels, classes, *checkpoint = sys.argv[1:]
    trainer = lightning.Trainer(max_epochs=3, logger=False)
    trainer.fit(Segmenter(int(classes)), *loaders(images, labels, int(classes)), ckpt_path=next(iter(checkpoint), None))
    print(f"accuracy {trainer.callback_metrics['accuracy']:.3f}")
