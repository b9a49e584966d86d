"""Arguments, messages and exit status."""

import argparse
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from rich.console import Console

from streamseg._cli import demo
from streamseg._errors import printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="streamseg", description="A fast, reproducible loader for segmentation.")
    parser.add_argument("--version", action="version", version=f"streamseg {version('streamseg')}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train a tiny network for a few seconds, and draw a batch"
    demo.add_arguments(commands.add_parser("demo", help=summary, description=summary))
    arguments = parser.parse_args(argv)
    # Without markup, a file name such as "[red]" stays text.
    out, err = (
        Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True) for stderr in (False, True)
    )
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: err.print(printable(f"warning: {message}"))
            demo.run(arguments, out)
    except (ValueError, OSError) as error:
        err.print(printable(f"error: {error}"))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
