"""Two workers against one, and memory over a long run, on the ADE20K training recipe."""

import argparse
import itertools
import multiprocessing
import statistics
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil
from timing import drain, machine, ratio, time_in_turns

import streamseg as ss

SAMPLES = 320


def training_pipe(source):
    return ss.recipes.ade20k_train(source.shuffle().repeat().take(SAMPLES)).batch(4, stride=32)


def run_on_request(source, rank, connection):
    loader = training_pipe(source).shard(rank, 2).loader(1)
    while connection.recv():
        connection.send(drain(loader))


@contextmanager
def two_programs(source):
    """Two processes that share nothing, each with half the samples: the most that this machine allows."""
    ends = [multiprocessing.Pipe() for _ in range(2)]
    for rank, (_, theirs) in enumerate(ends):
        multiprocessing.Process(target=run_on_request, args=(source, rank, theirs), daemon=True).start()

    def run():
        for ours, _ in ends:
            ours.send(True)
        return sum(ours.recv() for ours, _ in ends)

    yield run
    for ours, _ in ends:
        ours.send(False)


def scaling(source, rounds):
    with ExitStack() as stack:
        passes = {"apart": stack.enter_context(two_programs(source))}
        for executor, workers in itertools.product(("threads", "processes"), (1, 2)):
            loader = stack.enter_context(training_pipe(source).loader(workers, executor=executor))
            passes[executor, workers] = partial(drain, loader)
        times = time_in_turns(passes, rounds, time.perf_counter)
    for executor in ("threads", "processes"):
        one, two = times[executor, 1], times[executor, 2]
        speeds = " and ".join(f"{1e3 / statistics.median(values):.0f}" for values in (one, two))
        print(f"{executor}: two workers are {ratio(one, two)} one, at {speeds} samples a second")
    print(f"two separate programs are {ratio(times['threads', 1], times['apart'])} one thread")


def memory(source):
    pipe = ss.recipes.ade20k_train(source.shuffle().repeat()).batch(4, stride=32)
    with pipe.loader(2) as loader:
        batches, sizes = iter(loader), []
        for _ in range(10):
            drain(itertools.islice(batches, 250))
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    print("resident MB after each 1,000 of 10,000 samples:", *(f"{size:.0f}" for size in sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ade20k", help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--rounds", type=int, default=41)
    arguments = parser.parse_args()
    print(machine())
    source = ss.sources.ade20k(arguments.ade20k, "validation")
    memory(source)
    scaling(source, arguments.rounds)


if __name__ == "__main__":
    main()
