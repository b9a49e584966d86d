"""`streamseg bench`: profile a recipe on a data set."""

import argparse
import json

import numpy as np
from rich.console import Console

from streamseg._cli.datasets import one_layout
from streamseg._cli.pipes import NO_RECIPE, add_pipe_arguments, built
from streamseg._errors import printable
from streamseg._inspection.layouts import Layout

SUMMARY = "time each stage of a recipe on a data set, and its throughput by worker count"

_OWN_RECIPES = {"cityscapes": "cityscapes_train", "voc": "voc_train", "kitti": "pointpillars_train"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pipe_arguments(parser, "a training recipe that suits the data")
    parser.add_argument("--batch-size", type=int, default=4, metavar="N", help="default: 4")
    parser.add_argument("--workers", type=int, nargs="+", metavar="N", help="default: 0, 1, 2, 4, ... up to the cores")
    parser.add_argument(
        "--executor", choices=("threads", "processes"), default="threads", help="threads (the default) or processes"
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="for each measurement (default: 2)")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace, console: Console) -> None:
    layout = one_layout(arguments)
    pipe, code = built(layout, arguments.seed, arguments.recipe or _suitable_recipe(layout))
    batched, code = pipe.batch(arguments.batch_size), f"{code}.batch({arguments.batch_size})"
    if not arguments.json:
        console.print(printable(code), end="\n\n")
    profile = batched.profile(arguments.workers, executor=arguments.executor, seconds=arguments.seconds)
    if arguments.json:
        print(json.dumps({**profile.to_dict(), "code": code}, indent=1), file=console.file)
    else:
        console.print(str(profile))


def _suitable_recipe(layout: Layout) -> str:
    if layout.source in _OWN_RECIPES:
        return _OWN_RECIPES[layout.source]
    sample = next(iter(layout.pipe.decode()), None)
    if sample is None or sample.image is None or (sample.image.dtype, sample.image.shape[2]) != (np.uint8, 3):
        return NO_RECIPE
    return "detr_train" if sample.instances is not None else "simclr" if sample.semantic is None else "ade20k_train"
