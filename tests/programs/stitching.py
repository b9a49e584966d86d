"""Each rank stitches its share of the tiles, and saves the whole images that come out on it."""

import sys

import numpy as np
import torch
import torch.distributed as dist

import streamseg as ss


def tiles():
    rng = np.random.default_rng(0)
    shapes = [(37, 53), (5, 7), (16, 16), (20, 70)]
    samples = [ss.Sample(image=rng.random((*s, 2), np.float32), semantic=rng.integers(0, 9, s)) for s in shapes]
    return ss.sources.samples(samples).tiles(height=16, width=16, stride=11)


def stitch(pipe):
    labels, floats, found = ss.Stitcher(pipe), ss.Stitcher(pipe), {}
    for batch in pipe.loader(0):
        by_place = (batch.images.tensors + torch.arange(16) / 7).bfloat16()
        for whole, mean in zip(labels.add(batch, batch.semantic), floats.add(batch, by_place), strict=True):
            found[whole.key] = whole.prediction, whole.semantic, mean.prediction
    labels.finish()
    return found


if __name__ == "__main__":
    dist.init_process_group("gloo")
    pipes = (order.shard().batch(2, height=16, width=16) for order in (tiles(), tiles().shuffle()))
    torch.save(list(map(stitch, pipes)), f"{sys.argv[1]}/{dist.get_rank()}.pt")
    if dist.get_rank() == 0:  # a pipe that is not sharded must not wait for the others
        assert len(stitch(tiles().shard(0, 1).batch(3, height=16, width=16))) == 4
    dist.barrier()
    dist.destroy_process_group()
