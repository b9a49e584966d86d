"""The pipe that `show` and `bench` look at."""

import argparse

from streamseg import recipes
from streamseg._cli.datasets import add_source_arguments
from streamseg._inspection.layouts import Layout
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

NO_RECIPE = "none"


def add_pipe_arguments(parser: argparse.ArgumentParser, default_recipe: str) -> None:
    parser.add_argument("path", help="a data set's folder, archive, COCO JSON, YOLO YAML, point file or shards")
    parser.add_argument("--split", metavar="NAME", help="default: the training split")
    parser.add_argument(
        "--recipe",
        choices=[NO_RECIPE, *recipes.__all__],
        metavar="NAME",
        help=f"one of ss.recipes, such as ade20k_train, or {NO_RECIPE} to decode only (default: {default_recipe})",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the order and the draws (default: 0)")
    add_source_arguments(parser)


def built(layout: Layout, seed: int, recipe: str) -> tuple[Pipe[Sample], str]:
    """The pipe, and the line of Python that makes it."""
    source, code = layout.pipe.seed(seed).shuffle(), f"{layout.code}{f'.seed({seed})' if seed else ''}.shuffle()"
    if recipe == NO_RECIPE:
        return source.decode(), f"{code}.decode()"
    return source.apply(getattr(recipes, recipe)), f"{code}.apply(ss.recipes.{recipe})"
