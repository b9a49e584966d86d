"""With Accelerate, prepare the model and the optimizer but not the loader, which shards itself.

accelerate launch examples/train_accelerate.py IMAGES LABELS CLASSES CHECKPOINT_FOLDER
"""

import sys

import torch
from accelerate import Accelerator
from torch.nn.functional import cross_entropy

import streamseg as ss


def main(images, labels, classes, checkpoint):
    accelerator = Accelerator()
    source = ss.sources.segmentation(images, labels, num_classes=classes).shuffle().shard()
    loader = source.decode().resize(height=64, width=64).normalize().batch(4).loader(device=accelerator.device)
    model = torch.nn.Conv2d(3, classes, 3, padding=1)
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.05))
    accelerator.register_for_checkpointing(loader)  # save_state and load_state now cover it

    seen = torch.zeros(1, dtype=torch.int64, device=accelerator.device)
    for batch in loader:
        loss = cross_entropy(model(batch.images.tensors), batch.semantic, ignore_index=batch.ignore_index)
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        seen += (~batch.is_filler).sum()

    accelerator.save_state(checkpoint)
    accelerator.print(f"{int(accelerator.reduce(seen))} samples on {accelerator.num_processes} ranks")
    accelerator.wait_for_everyone()  # gloo aborts a process that ends while it still holds a tensor
    accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
