"""`streamseg pack`: write a data set as indexed WebDataset shards."""

import argparse
import os
import re
from typing import Any

from rich.console import Console

from streamseg import sources
from streamseg._cli.check import add_source_arguments, source_options
from streamseg._errors import printable
from streamseg._formats.storage import absolute, can_list, isdir, listdir
from streamseg._formats.storage.patterns import is_shard_name
from streamseg._inspection.layouts import Layout, recognise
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
    layout = _layout(arguments, source_options(arguments))
    console.print(printable(f"Packing {layout.code}"))
    source = layout.pipe.shuffle() if arguments.shuffle else layout.pipe
    shards = pack(source, arguments.destination, shard_mb=arguments.shard_mb)
    folder = os.path.dirname(shards[0])
    count = len(sources.shards(folder))
    console.print(printable(f"Wrote {count} samples in {len(shards)} shard(s): ss.sources.shards({folder!r})"))


def _layout(arguments: argparse.Namespace, options: dict[str, Any]) -> Layout:
    path = absolute(arguments.path)
    if arguments.labels is not None or not _names_shards(path):
        return recognise(path, arguments.labels, arguments.split, **options)
    if arguments.split:
        raise ValueError("shards have no splits; leave --split out")
    if suffix := options.pop("label_suffix", None):
        options |= {"image": [s for s in ("jpg", "jpeg", "png") if s != suffix.lstrip(".")], "semantic": suffix}
    return Layout("shards", path, "", path, **options)


def _names_shards(path: str) -> bool:
    """A .tar file with folders in it is taken for a download, such as VOC's."""
    if is_shard_name(path) and (not path.lower().endswith(".tar") or re.search(r"[*?\[{]", path)):
        return True
    if not (can_list(path) and isdir(path)):
        return False
    names = listdir(path)
    if is_shard_name(path):
        return "__streamseg__" in names or not any(isdir(os.path.join(path, name)) for name in names)
    return any(map(is_shard_name, names)) and not any(isdir(os.path.join(path, name)) for name in names)
