"""Fuzz the readers and the kernels, with bounds checks on. It needs Linux. See docs/developing.md."""

import os

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import argparse
import ctypes
import faulthandler
import logging
import mmap
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from color_targets import COLOR_TARGETS
from file_targets import FILE_TARGETS
from kernel_targets import KERNEL_TARGETS
from mutations import mutate
from object_targets import OBJECT_TARGETS

FILE_TARGETS |= OBJECT_TARGETS
KERNEL_TARGETS |= COLOR_TARGETS
SECONDS_FOR_A_CASE = 10
MOST_RESIDENT_BYTES = 512 << 20
MOST_MAPPED_BYTES = 2 << 30
"""Both are on top of what the process held before the first case."""
TARGETS = [*FILE_TARGETS, *KERNEL_TARGETS]


def damaged(name, case):
    rng = random.Random(case)
    return mutate(rng.choice(FILE_TARGETS[name].seeds), rng)


def run_case(name, case, folder):
    """A case is a pure function of its target and its number. Returns whether its input was accepted."""
    if name in KERNEL_TARGETS:
        return KERNEL_TARGETS[name](random.Random(case))
    return FILE_TARGETS[name].run(folder, damaged(name, case))


def _say(text):
    os.write(1, f"{text}\n".encode(errors="backslashreplace"))  # a buffer would be lost with the child


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _run_capped(name, folder, progress, stop, deadline, places):
    """In a child. `progress` holds the current case, how many were accepted, and how many failed."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MOST_MAPPED_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(2)
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    baseline = _peak_bytes()
    while progress[0] < stop and time.monotonic() < deadline:
        # CPU time, so that a busy machine is no hang. The first cases of a kernel also compile it.
        signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_CASE * (10 if name in KERNEL_TARGETS else 1))
        try:
            progress[1] += bool(run_case(name, progress[0], folder))
        except BaseException as error:  # a panic in Rust is no Exception
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in frames[::-1] if "/streamseg/" in frame.filename), frames[-1])
            progress[2] += 1
            if (key := (type(error), place.filename, place.lineno)) not in places:
                places.add(key)
                _say(f"{name} --case {progress[0]}: {error!r:.200} at {Path(place.filename).name}:{place.lineno}")
        if (grown := _peak_bytes() - baseline) > MOST_RESIDENT_BYTES:
            _say(f"{name} --case {progress[0]}: it took {grown >> 20} MB")
            baseline, progress[2] = _peak_bytes(), progress[2] + 1
        progress[0] += 1


def fuzz(name, folder, first, count, seconds):
    """The number of failures. A crash or a hang ends only the child, and the next one goes on."""
    progress, deadline = (ctypes.c_int64 * 3).from_buffer(mmap.mmap(-1, 24)), time.monotonic() + seconds
    progress[0] = first
    while progress[0] < first + count and time.monotonic() < deadline:
        if not (child := os.fork()):
            try:
                _run_capped(name, folder, progress, first + count, deadline, set())
            finally:
                os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            _say(f"{name} --case {progress[0]}: {'a hang' if status == -signal.SIGPROF else f'a crash ({status})'}")
            progress[0], progress[2] = progress[0] + 1, progress[2] + 1
    _say(f"{name}: {progress[0] - first:,} cases, {progress[1]:,} accepted, {progress[2]:,} failed")
    return progress[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=10, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--case", type=int, help="run just this one, without caps, and keep its files")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STREAMSEG_CACHE_DIR"] = scratch
        for name in arguments.targets or TARGETS:
            folder = Path(scratch if arguments.case is None else tempfile.mkdtemp(), name)
            if target := FILE_TARGETS.get(name):
                target.prepare(folder)
                assert all(target.run(folder, seed) for seed in target.seeds), f"{name} refuses a clean file"
            if arguments.case is None:
                failures += fuzz(name, folder, arguments.first, 2**62, arguments.seconds)
            else:
                print(f"{name}, in {folder}")
                run_case(name, arguments.case, folder)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
