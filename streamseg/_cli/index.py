"""`streamseg index`: put an index beside shards that have none."""

import argparse

from rich.console import Console
from rich.progress import track

from streamseg._errors import DataError
from streamseg._storage.patterns import find_shards
from streamseg._storage.tars import INDEX_SUFFIX, is_compressed, scanned_index
from streamseg._storage.writing import replace_file

SUMMARY = "write an index beside each tar shard, so that no machine has to read them all to build its own"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", help="tar files, their folder, a glob or a brace range; a path or a URL")


def run(arguments: argparse.Namespace, console: Console) -> None:
    archives = [archive for pattern in arguments.shards for archive in find_shards(pattern)[1]]
    for archive in track(archives, "Indexing", console=console, disable=not console.is_terminal):
        if is_compressed(archive):
            problem = "a compressed shard can have no index"
            raise DataError(archive, problem, kind="invalid", fix="decompress it, or run streamseg pack on it")
        replace_file(archive + INDEX_SUFFIX, scanned_index(archive).encoded())
    console.print(f"Indexed {len(archives)} shard(s)")
