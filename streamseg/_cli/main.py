"""Arguments, messages and exit status."""

import argparse
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from rich.console import Console

from streamseg._cli import bench, check, demo, index, pack, show
from streamseg._cli.datasets import FLAGS_FOR_ERRORS
from streamseg._errors import DataError, printable

_COMMANDS = {"demo": demo, "check": check, "show": show, "bench": bench, "pack": pack, "index": index}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # it quotes arguments, which a shell's glob may have made of file names


def command_line() -> argparse.ArgumentParser:
    """Flags cannot be shortened, since a later one could make the short form ambiguous."""
    summary = "A fast, reproducible loader for segmentation, detection and LiDAR."
    parser = _Parser(prog="streamseg", description=summary, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"streamseg {version('streamseg')}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = command_line().parse_args(argv)
    # Without markup, a file name such as "[red]" stays text.
    out, err = (
        Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True) for stderr in (False, True)
    )
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: err.print(printable(f"warning: {message}"))
            return int(arguments.run(arguments, out) or 0)
    except (ValueError, OSError, ImportError) as error:
        err.print(printable(f"error: {error}"))
        if isinstance(error, DataError) and error.kind in FLAGS_FOR_ERRORS:
            err.print(FLAGS_FOR_ERRORS[error.kind])
        return 1
    except KeyboardInterrupt:
        return 130
