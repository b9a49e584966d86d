"""DistributedDataParallel training, then an exact mIoU.

torchrun --nproc-per-node 3 examples/train_ddp.py IMAGES LABELS CLASSES
"""

import sys

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

import streamseg as ss


def mean_iou(model, loader, classes, distributed):
    confusion = torch.zeros(classes * classes, dtype=torch.int64, device=next(model.parameters()).device)
    with torch.no_grad():
        for batch in loader:
            restored = batch.restore_dense(model(batch.images.tensors))
            for logits, truth, is_filler in zip(restored, batch.original_semantic, batch.is_filler, strict=True):
                if not is_filler:
                    pairs = (truth * classes + logits.argmax(0))[truth != batch.ignore_index]
                    confusion += pairs.bincount(minlength=classes * classes)
    if distributed:
        dist.all_reduce(confusion)
    confusion = confusion.view(classes, classes).double()
    return (confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())).nanmean().item()


def main(images, labels, classes):
    source = ss.sources.segmentation(images, labels, num_classes=classes).decode().resize(short=64).normalize()
    train = source.shuffle().shard().random_crop(height=64, width=64).random_flip().batch(4)

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", dist.get_node_local_rank())
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    model = torch.nn.Conv2d(3, classes, 3, padding=1).to(device)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    with train.loader(device=device) as loader:
        for _ in range(10):  # each pass is the next epoch; there is no set_epoch to forget
            for batch in loader:
                loss = cross_entropy(parallel(batch.images.tensors), batch.semantic, ignore_index=batch.ignore_index)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    together = mean_iou(model, source.shard().batch(1).loader(device=device), classes, distributed=True)
    if dist.get_rank() == 0:
        alone = mean_iou(model, source.shard(0, 1).batch(1).loader(device=device), classes, distributed=False)
        print(f"mIoU {together!r} on {dist.get_world_size()} ranks, {alone!r} on one")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
