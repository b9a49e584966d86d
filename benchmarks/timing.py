"""Timing that is fair on a busy machine: the contenders take turns, and ratios are taken within each round."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import cv2
import torch

Pass = Callable[[], int]
"""Makes one pass and returns the number of samples in it."""


def time_in_turns(passes: dict[str, Pass], rounds: int, clock=time.process_time) -> dict[str, list[float]]:
    """Milliseconds per sample in each round, after one round of warming up, with library thread pools off."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    times = {name: [] for name in passes}
    for _ in range(rounds + 1):
        for name, run in passes.items():
            start = clock()
            samples = run()
            times[name].append((clock() - start) * 1e3 / samples)
    return {name: values[1:] for name, values in times.items()}


def ratio(slow: list[float], fast: list[float]) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(slow, fast, strict=True)], n=4)
    return f"{median:.2f}× ({low:.2f}–{high:.2f})"


def report(title: str, times: dict[str, list[float]], ours: str = "streamseg") -> None:
    print(title)
    for name, values in times.items():
        against = "" if name == ours else f"  {ours} is {ratio(values, times[ours])}"
        print(f"  {name:16}{statistics.median(values):8.2f} ms a sample{against}")


def drain(loader) -> int:
    return sum(len(batch) for batch in loader)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{cpu}, {os.cpu_count()} cores, torch {torch.__version__}, OpenCV {cv2.__version__}"
