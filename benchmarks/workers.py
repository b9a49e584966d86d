"""Two workers against one, and memory over a long run, on the ADE20K training recipe."""

import argparse
import itertools
import time
from functools import partial

import psutil
from timing import drain, machine, ratio, time_in_turns

import streamseg as ss


def scaling(source, rounds):
    pipe = ss.recipes.ade20k_train(source.shuffle().repeat().take(320)).batch(4, stride=32)
    for executor in ("threads", "processes"):
        with pipe.loader(1, executor=executor) as one, pipe.loader(2, executor=executor) as two:
            times = time_in_turns({"one": partial(drain, one), "two": partial(drain, two)}, rounds, time.perf_counter)
        best = ", ".join(f"{name} {1e3 / min(values):.0f}" for name, values in times.items())
        print(f"{executor}: two workers are {ratio(times['one'], times['two'])} one; samples a second at best: {best}")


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
