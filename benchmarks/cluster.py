"""One Ray worker against one worker process, on the ADE20K training recipe. Run it under scripts/private_ray.py."""

import argparse
import multiprocessing
import statistics
import time
from contextlib import ExitStack
from functools import partial

import private_ray
import psutil
from timing import drain, machine, ratio, time_in_turns

import streamseg as ss


def cpu_of_workers():
    """Without Ray's own services, which work beside them."""
    local = [child.pid for child in multiprocessing.active_children()]
    children = psutil.Process().children(recursive=True)
    workers = (
        child for child in children if child.pid in local or child.name().startswith(("ray::IDLE", "ray::_work"))
    )
    return sum(sum(worker.cpu_times()[:2]) for worker in workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ade20k", help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--samples", type=int, default=320)
    parser.add_argument("--cpu", action="store_true", help="on a busy machine, count the workers' CPU time")
    arguments = parser.parse_args()
    print(machine())
    source = ss.sources.ade20k(arguments.ade20k, "validation").shuffle().repeat().take(arguments.samples)
    forms = {"float32 images": {}, "normalize_on_device": {"normalize_on_device": True}}
    pipes = {form: ss.recipes.ade20k_train(source).batch(4, stride=32, **options) for form, options in forms.items()}
    with ExitStack() as stack:
        passes = {}
        for executor in ("processes", "ray"):
            if executor == "ray":  # only now, so that the processes are not forked beside Ray's threads
                private_ray.start(cpus=1)
            for form, pipe in pipes.items():
                passes[form, executor] = partial(drain, stack.enter_context(pipe.loader(1, executor=executor)))
                passes[form, executor]()
        times = time_in_turns(passes, arguments.rounds, cpu_of_workers if arguments.cpu else time.perf_counter)
        own = time_in_turns(passes, 1)
    for form in forms:
        local, remote = times[form, "processes"], times[form, "ray"]
        speeds = " against ".join(f"{1e3 / statistics.median(values):.0f}" for values in (remote, local))
        costs = " against ".join(f"{min(own[form, executor]):.2f}" for executor in ("ray", "processes"))
        print(f"{form}: Ray is {ratio(local, remote)} a process, at {speeds} samples a second")
        print(f"  and takes {costs} ms of CPU for each sample in the training process")


if __name__ == "__main__":
    main()
