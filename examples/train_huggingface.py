"""Hugging Face's Trainer fits a tiny SegFormer, scores it without fillers, and resumes from its latest checkpoint.

python examples/train_huggingface.py IMAGES LABELS CLASSES OUTPUT
"""

import os
import sys
from functools import partial

import transformers
from torch.nn.functional import interpolate
from transformers.trainer_utils import get_last_checkpoint

import streamseg as ss


class Trainer(ss.interop.TrainerMixin, transformers.Trainer):
    pass


def pipes(images, labels, classes):
    source = ss.sources.segmentation(images, labels, num_classes=classes).shard().decode()
    source, pack = source.resize(height=32, width=32), partial(ss.interop.to_huggingface, task="semantic")
    return source.shuffle().random_flip().normalize().batch(4).map(pack), source.normalize().batch(4).map(pack)


def best_classes(logits, labels):
    return interpolate(logits, labels.shape[-2:], mode="bilinear").argmax(1)


def accuracy(result):
    counts = result.label_ids != 255
    return {"accuracy": (result.predictions == result.label_ids)[counts].mean(), "images": len(result.label_ids)}


def make_trainer(images, labels, classes, output, checkpoint=None, **options):
    stages = {"num_encoder_blocks": 1, "depths": [1], "hidden_sizes": [16], "strides": [2], "num_attention_heads": [1]}
    config = transformers.SegformerConfig(num_labels=classes, decoder_hidden_size=16, **stages)
    transformers.set_seed(0)
    model = transformers.SegformerForSemanticSegmentation(config)
    if checkpoint:  # transformers 5.27 saves SegFormer's encoder under names that its Trainer does not load
        model = model.from_pretrained(checkpoint)
    options = {"num_train_epochs": 3, "learning_rate": 0.05, "save_steps": 4, "report_to": "none"} | options
    train, validation = pipes(images, labels, classes)
    return Trainer(
        model=model,
        args=transformers.TrainingArguments(output, **options),
        train_dataset=train,
        eval_dataset=validation,
        preprocess_logits_for_metrics=best_classes,
        compute_metrics=accuracy,
    )


if __name__ == "__main__":
    images, labels, classes, output = sys.argv[1:]
    checkpoint = get_last_checkpoint(output) if os.path.isdir(output) else None
    trainer = make_trainer(images, labels, int(classes), output, checkpoint)
    trainer.train(resume_from_checkpoint=checkpoint)
    print(trainer.evaluate())
