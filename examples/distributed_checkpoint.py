"""The loader is a `Stateful` for torch.distributed.checkpoint. Each run takes two more steps, on any number of ranks.

torchrun --nproc-per-node 2 examples/distributed_checkpoint.py IMAGES CHECKPOINT_FOLDER
"""

import itertools
import os
import sys

import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint

import streamseg as ss

GLOBAL_BATCH = 6


def main(images, folder):
    dist.init_process_group("gloo")
    pipe = ss.sources.images(images).shuffle().repeat().shard().decode().batch(GLOBAL_BATCH // dist.get_world_size())
    with pipe.loader() as loader:
        state = {"loader": loader}  # and the model and the optimizer
        if os.path.exists(folder):
            checkpoint.load(state, checkpoint_id=folder)
        for batch in itertools.islice(loader, 2):
            keys = [None] * dist.get_world_size()
            dist.all_gather_object(keys, batch.keys)
            if dist.get_rank() == 0:
                print(*itertools.chain(*keys))
        checkpoint.save(state, checkpoint_id=folder)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
