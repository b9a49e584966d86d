"""Each training recipe, its peers and its floor, as passes from the same files to batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import peers
from timing import drain

import streamseg as ss


def floor(source, batched):
    """Decode the files as we do, and write as many bytes as a batch has, into memory that is used again."""

    def size_of(batch):
        if hasattr(batch, "views"):
            return sum(map(size_of, batch.views))
        masks = [getattr(objects, "masks", None) for objects in getattr(batch, "instances", ())]
        tensors = *batch.images.decompose(), getattr(batch, "semantic", None), *masks
        return sum(tensor.nbytes for tensor in tensors if tensor is not None)

    sizes, decoded = [size_of(batch) for batch in batched], source.decode()
    memory = np.ones(max(sizes), np.uint8)

    def run():
        for size in sizes:
            memory[:size] = 0
        return sum(1 for _ in decoded)

    return run


@dataclass
class Workload:
    source: ss.Pipe
    batched: Callable[[ss.Pipe], ss.Pipe]
    peers: dict[str, peers.Batches]

    def on_one_thread(self):
        batched = self.batched(self.source)
        ours = partial(drain, batched.loader(workers=0))
        return {"streamseg": ours, **self.peers, "floor": floor(self.source, batched)}

    def on_workers(self, workers, samples):
        """Our default loader, and each peer in torch's. A pass repeats the files up to about `samples`."""
        repeats = max(samples // len(self.source), 1)
        ours = partial(drain, self.batched(self.source.repeat(repeats)).loader(workers))
        return {"streamseg": ours} | {name: peer.on_workers(workers, repeats) for name, peer in self.peers.items()}


def segmentation(source, train, label_of, recipe):
    pairs = [(sample.path, str(label_of(sample.key))) for sample in source]
    others = {
        "mmsegmentation": peers.mmsegmentation(pairs, recipe),
        "albumentations": peers.albumentations(pairs, recipe),
    }
    return Workload(source, lambda pipe: train(pipe).batch(recipe.batch_size, stride=32), others)


def at_least(count, source):
    return source.repeat(max(count // len(source), 1))


def ade20k(root, files):
    return segmentation(
        at_least(96, ss.sources.ade20k(root, "validation").take(files)),
        ss.recipes.ade20k_train,
        lambda key: root / "annotations/validation" / f"{key}.png",
        peers.Recipe(short=512, crop=(512, 512), reduce_zero_label=True, batch_size=4),
    )


def cityscapes(root, files):
    return segmentation(
        at_least(8, ss.sources.cityscapes(root, "train").take(files)),
        ss.recipes.cityscapes_train,
        lambda key: root / "gtFine/train" / f"{key}_gtFine_labelIds.png",
        peers.Recipe(short=1024, crop=(512, 1024), reduce_zero_label=False, batch_size=2),
    )


def detr(root, files, masks):
    images, annotations = root / "val2017", root / "annotations/instances_val2017.json"
    # The same images and objects as the peer, which keeps crowds.
    source = ss.sources.coco(images, annotations, masks=masks, crowd="keep")
    source = source.filter(lambda sample: len(sample.instances)).take(files)
    peer = peers.torchvision_v2(images, annotations, masks)(len(source))
    return Workload(source, lambda pipe: ss.recipes.detr_train(pipe).batch(2), {"torchvision v2": peer})


def simclr(root, files):
    source = at_least(64, ss.sources.images(root / "val2017").take(files))
    peer = peers.simclr_albumentations([sample.path for sample in source], 16)
    return Workload(source, lambda pipe: ss.recipes.simclr(pipe).batch(16), {"albumentations": peer})
