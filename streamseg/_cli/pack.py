"""`streamseg pack`: write a data set as indexed WebDataset shards."""

import argparse
import os

from rich.console import Console

from streamseg import sources
from streamseg._cli.datasets import add_source_arguments, one_layout
from streamseg._errors import printable
from streamseg._pipe.packing import pack

SUMMARY = "write a data set as WebDataset shards with an index, without re-encoding"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, archive, COCO JSON or YOLO YAML, or shards; a path or a URL")
    parser.add_argument("destination", help="a new or empty folder; a path or an object store's URL")
    parser.add_argument("--split", metavar="NAME", help="default: the training split")
    parser.add_argument("--shard-mb", type=float, default=256, metavar="MB", help="default: %(default)s")
    parser.add_argument("--shuffle", action="store_true", help="mix the samples, for readers that go through in order")
    add_source_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> None:
    layout = one_layout(arguments)
    console.print(printable(f"Packing {layout.code}"))
    source = layout.pipe.shuffle() if arguments.shuffle else layout.pipe
    shards = pack(source, arguments.destination, shard_mb=arguments.shard_mb)
    folder = os.path.dirname(shards[0])
    count = len(sources.shards(folder))
    console.print(printable(f"Wrote {count} samples in {len(shards)} shard(s): ss.sources.shards({folder!r})"))
