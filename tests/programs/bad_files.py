"""Under torchrun: ranks keep step past bad files, and a DataLoader's workers know their rank."""

import json
import sys

import torch.distributed as dist
from support import numbered, real_keys
from torch.utils.data import DataLoader

import streamseg as ss

if __name__ == "__main__":
    dist.init_process_group("gloo")
    loader = ss.sources.images(sys.argv[1]).shuffle().shard().decode().replace_errors(limit=2).batch(2).loader()
    keys = []
    for batch in loader:
        keys += real_keys([batch])
        dist.barrier()
    torch_loader = DataLoader(numbered(9).shuffle().shard().batch(2), batch_size=None, num_workers=2)
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, (keys, [error.path for error in loader.errors], real_keys(torch_loader)))
    if dist.get_rank() == 0:
        print(json.dumps([sorted(item for part in parts for item in part) for parts in zip(*gathered, strict=True)]))
    dist.barrier()
    dist.destroy_process_group()
