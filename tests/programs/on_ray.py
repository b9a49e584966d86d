"""The checks of executor="ray", which share one cluster: on_ray.py SHAPES SCRATCH

Each one's name and its failure, or "", go to SCRATCH/results.json.
"""

import itertools
import json
import os
import runpy
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import private_ray
import pytest
import ray
import torch
from support import PROJECT, augmented, contents, ids, numbered

import streamseg as ss

SHAPES, SCRATCH = map(Path, sys.argv[1:])
shapes = ss.sources.segmentation(SHAPES / "images", SHAPES / "labels", num_classes=4)


def on_ray(pipe, **options):
    return pipe.loader(2, executor="ray", **{"timeout": 120} | options)


def check_it_starts_no_cluster():
    with pytest.raises(RuntimeError, match=r"ray\.init"):
        list(on_ray(numbered(1)))
    assert not ray.is_initialized()


def check_same_bytes():
    pipe = augmented(shapes.shuffle()).batch(4)
    with on_ray(pipe, timeout=None) as loader:
        batches = [*loader, *loader]
    assert contents(batches) == contents([*pipe, *pipe])
    batches[0].images.tensors.zero_()  # it is the loop's own memory
    stream = augmented(shapes.decode().filter(lambda s: s.key != "0001")).map(lambda s: s.replace(label=os.getpid()))
    batches = list(on_ray(stream.take(7).batch(3)))
    assert contents(batches) == contents(stream.take(7).batch(3))
    assert os.getpid() not in batches[0].labels


def check_wide_numbers_arrive_whole():
    large = np.arange(20_000) % 256  # so that the step is too large to travel with each job

    def arrays(_):
        made = [large.copy() for _ in range(3)]
        made[1][7], made[2][7] = 256, -1
        return [*made, np.zeros(70_000, np.float32), np.ones(70_001, np.uint8), np.empty((0, 3))]

    torch.testing.assert_close(next(iter(on_ray(numbered(1).map(arrays)))), arrays(None), rtol=0, atol=0)


def check_bounded_prefetch():
    folder = SCRATCH / "started"
    folder.mkdir()
    running = iter(on_ray(numbered(99).map(lambda sample: (folder / sample.key).touch() or sample), prefetch=3))
    next(running)
    running._run.pause()
    assert sorted(path.name for path in folder.iterdir()) == list("0123456")
    assert ids(itertools.islice(running, 8)) == list(range(1, 9))


def check_errors():
    class Odd(Exception):
        def __init__(self, *, code):
            super().__init__(f"code {code}")
            self.code = code

    def fail(sample):
        if sample.key == "3":
            raise Odd(code=7)
        return sample

    seen = []
    with pytest.raises(Odd) as caught:
        seen.extend(on_ray(numbered(5).map(fail)))
    assert (ids(seen), caught.value.code) == ([0, 1, 2], 7)
    assert caught.value.__notes__ == ["in step map(fail) on sample '3'"]

    (SCRATCH / "bad").mkdir()
    (SCRATCH / "bad/a.png").touch()
    (SCRATCH / "bad/b.jpg").write_bytes((SHAPES / "images/0000.jpg").read_bytes())
    bad = ss.sources.images(SCRATCH / "bad").decode()
    with pytest.raises(ss.DataError) as ours:
        list(bad)
    with pytest.raises(ss.DataError) as theirs:
        list(on_ray(bad))
    assert (vars(theirs.value), str(theirs.value)) == (vars(ours.value), str(ours.value))
    loader = on_ray(bad.replace_errors(1))
    with warnings.catch_warnings(action="ignore"):
        assert [sample.key for sample in loader] == ["b.jpg", "b.jpg"]
    assert [error.path for error in loader.errors] == [ours.value.path]


def check_a_node_without_the_files_has_no_bad_samples():
    def as_on_such_a_node(sample):
        raise ss.DataError(sample.path, "cannot be read: No such file or directory", kind="missing")

    for pipe in (shapes.take(1).map(as_on_such_a_node), shapes.take(1).map(as_on_such_a_node).replace_errors(9)):
        with pytest.raises(FileNotFoundError, match=r"0000\.jpg is on this node, but not"):
            list(on_ray(pipe))


def check_a_killed_worker_changes_no_batch():
    died = SCRATCH / "died"

    def die_once(sample):
        if sample.key == "0013" and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    assert contents(on_ray(augmented(shapes).map(die_once).batch(4))) == contents(augmented(shapes).batch(4))
    assert died.exists()


def check_ray_train():
    """Two ranks that fail once end with the weights of one process that never stopped."""
    example = runpy.run_path(str(PROJECT / "examples/train_ray.py"), run_name="example")
    small = SCRATCH / "small"
    for kind in ("images", "labels"):
        (small / kind).mkdir(parents=True)
        for number, path in enumerate(itertools.islice(itertools.cycle(sorted((SHAPES / kind).iterdir())), 32)):
            (small / kind / f"{number}{path.suffix}").symlink_to(path)
    data = {"images": str(small / "images"), "labels": str(small / "labels"), "classes": 4}
    result = example["fit"](str(SCRATCH / "runs"), fail_at=7, **data)
    model, optimizer = example["new_model"](4)
    pipe = example["training_pipe"](**data).batch(8)
    for batch in [*pipe, *pipe]:
        example["learn"](model, optimizer, batch)
    assert result.metrics == {"step": 8, "resumed_at": 6}
    torch.testing.assert_close(torch.load(Path(result.checkpoint.path, "state.pt"))["model"], model.state_dict())


def check_a_stuck_job_is_named_and_its_cpu_is_freed():
    list(on_ray(numbered(1)))  # so that a worker is ready
    with pytest.raises(TimeoutError, match="has sample '0'"):
        list(on_ray(numbered(1).map(lambda _: (SCRATCH / "stuck").touch() or time.sleep(600)), timeout=1))
    assert (SCRATCH / "stuck").exists()
    assert ray.get(ray.remote(num_cpus=3)(lambda: 7).remote(), timeout=60) == 7


def run(check):
    start = time.monotonic()
    try:
        check()
        results[check.__name__] = ""
    except BaseException:
        results[check.__name__] = traceback.format_exc()
    print(check.__name__, f"{time.monotonic() - start:.1f} s", flush=True)
    (SCRATCH / "results.json").write_text(json.dumps(results))


results = {}
first, *others, training, last = (value for name, value in list(globals().items()) if name.startswith("check_"))
run(first)
private_ray.start(cpus=3)
# Each further worker would cost an import of torch, so the two CPUs of Ray Train's ranks are held until then.
ray.get((held := ray.util.placement_group([{"CPU": 2}])).ready())
for other in others:
    run(other)
ray.util.remove_placement_group(held)
run(training)
run(last)
