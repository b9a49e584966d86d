"""One rank of a run that checkpoints each step, and may SIGKILL itself: DATA SCRATCH STEPS_BEFORE_THE_KILL"""

import json
import os
import signal
import sys
from pathlib import Path
from pipes import make_pipes

import torch.distributed as dist
from support import sample_contents

folder, scratch, kill_after = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
rank, world_size = int(os.environ.pop("MY_RANK")), int(os.environ.pop("MY_WORLD_SIZE"))
loaders = [pipe.loader(workers=world_size - 1) for pipe in make_pipes(folder, world_size)]  # before there is a group
dist.init_process_group("gloo", f"file://{scratch}/rendezvous{world_size}", rank=rank, world_size=world_size)

checkpoint = scratch / "checkpoint.json"
if checkpoint.exists():
    for loader, state in zip(loaders, json.loads(checkpoint.read_text()), strict=True):
        loader.load_state_dict(state)

for step, batches in enumerate(zip(*loaders, strict=False), 1):
    states, gathered = [loader.state_dict() for loader in loaders], [None] * world_size
    dist.all_gather_object(gathered, (states, [sample_contents(batch) for batch in batches]))
    assert all(theirs == states for theirs, _ in gathered)
    if rank == 0:
        with open(scratch / "seen.jsonl", "a") as log:
            print(json.dumps([[pair for _, seen in gathered for pair in seen[i]] for i in range(3)]), file=log)
        checkpoint.write_text(json.dumps(states))
    dist.barrier()
    if step == kill_after:
        os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()
dist.destroy_process_group()
