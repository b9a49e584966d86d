"""Ray Train on two ranks, fed by the cluster's other CPUs, and resumed in mid-epoch after a failure.

python examples/train_ray.py IMAGES LABELS CLASSES STORAGE [--fail-at STEP]

Run it on a node of a running Ray cluster. Every node must see the three folders at the same paths.
"""

import argparse
import tempfile
from pathlib import Path

import ray.train
import ray.train.torch
import torch
from torch.nn.functional import cross_entropy

import streamseg as ss

EPOCHS, STEPS_BETWEEN_CHECKPOINTS = 2, 2


def training_pipe(images, labels, classes):
    source = ss.sources.segmentation(images, labels, num_classes=classes).shuffle().decode()
    return source.resize(short=64).random_crop(height=64, width=64).random_flip().normalize()


def new_model(classes):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, classes, 3, padding=1)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def learn(model, optimizer, batch):
    losses = cross_entropy(
        model(batch.images.tensors), batch.semantic, ignore_index=batch.ignore_index, reduction="none"
    )
    optimizer.zero_grad()
    losses.mean().backward()
    optimizer.step()


def train(config):
    model, optimizer = new_model(config["classes"])
    parallel = ray.train.torch.prepare_model(model)
    # Ray Train has made a process group, so shard() finds the rank. Do not call prepare_data_loader.
    pipe = training_pipe(config["images"], config["labels"], config["classes"]).shard().batch(4)
    with pipe.loader(2, executor="ray", device=ray.train.torch.get_device(), timeout=600) as loader:
        parts, first = {"model": model, "optimizer": optimizer, "loader": loader}, 0
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                saved = torch.load(Path(folder, "state.pt"), map_location="cpu")
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            first = saved["step"]
        step = first
        while loader.epoch < EPOCHS:
            for batch in loader:
                learn(parallel, optimizer, batch)
                step += 1
                if step == config["fail_at"] and not checkpoint:
                    raise RuntimeError("a failure, as asked for")
                if step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == EPOCHS * len(loader):
                    save(parts, step, first)


def save(parts, step, first):
    """The loader's state is the same on every rank, so rank 0 saves it for all."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state | {"step": step}, Path(folder, "state.pt"))
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report({"step": step, "resumed_at": first}, checkpoint)


def fit(storage, **config):
    return ray.train.torch.TorchTrainer(
        train,
        train_loop_config=config,
        scaling_config=ray.train.ScalingConfig(num_workers=2, use_gpu="GPU" in ray.cluster_resources()),
        run_config=ray.train.RunConfig(storage_path=storage, failure_config=ray.train.FailureConfig(max_failures=1)),
    ).fit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("images", str), ("labels", str), ("classes", int), ("storage", str), ("--fail-at", int)):
        parser.add_argument(name, type=kind)
    arguments = parser.parse_args()
    ray.init(address="auto")
    print(fit(**vars(arguments)).metrics)
