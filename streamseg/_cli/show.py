"""`streamseg show`: draw a few samples of a data set."""

import argparse
import io
import os
from pathlib import Path

from rich.console import Console

from streamseg._cli.datasets import one_layout
from streamseg._cli.pipes import NO_RECIPE, add_pipe_arguments, built
from streamseg._errors import printable

SUMMARY = "draw a few samples with their labels, and write the picture to a file"

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pipe_arguments(parser, NO_RECIPE)
    parser.add_argument("-o", "--output", default="streamseg-show.png", metavar="FILE", help="default: %(default)s")
    parser.add_argument("-n", type=int, default=8, help="how many samples (default: 8)")
    parser.add_argument("--key", help="draw this sample alone")
    parser.add_argument("--steps", action="store_true", help="draw one sample after each step of the recipe")
    parser.add_argument("--epoch", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--size", type=int, default=256, metavar="PIXELS", help="of each panel (default: 256)")


def run(arguments: argparse.Namespace, console: Console) -> None:
    output = Path(os.path.expanduser(arguments.output))
    if output.suffix.lower() not in _FORMATS:
        raise ValueError(f"--output must end in one of {', '.join(_FORMATS)}, got {arguments.output!r}")
    pipe, code = built(one_layout(arguments), arguments.seed, arguments.recipe or NO_RECIPE)
    console.print(printable(code))
    pipe = pipe.at_epoch(arguments.epoch)
    try:
        if arguments.steps:
            picture = pipe.show_steps(arguments.key, size=arguments.size)
        elif arguments.key is None:
            picture = pipe.show(arguments.n, size=arguments.size)
        else:
            picture = pipe.replay(arguments.key).show(size=arguments.size)
    except KeyError as error:
        raise ValueError(*error.args) from error
    encoded = io.BytesIO()  # so that a failure leaves an older picture whole
    picture.save(encoded, _FORMATS[output.suffix.lower()])
    output.write_bytes(encoded.getvalue())
    console.print(printable(f"Wrote {output}"))
