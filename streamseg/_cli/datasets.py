"""The arguments that name a data set, which several commands share."""

import argparse
import re
from typing import Any

from streamseg._inspection.layouts import Layout, recognise

SOURCE_OPTIONS = (
    "num_classes",
    "label_suffix",
    "reduce_zero_label",
    "label_map",
    "palette",
    "ignore_index",
    "columns",
    "run_lengths",
    "max_annotation_bytes",
)
FLAGS_FOR_ERRORS = {
    "color_label": "On the command line that is --palette. `streamseg check` lists the colours.",
    "binary_label": "On the command line that is --label-map 255:1 or --ignore-index 255.",
}
_COLOR = re.compile(r"#?\b([0-9a-f]{6})\b|[(\[]\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*[)\]]", re.IGNORECASE)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    own = parser.add_argument_group("your own labels and clouds, as in sources.segmentation and point_clouds")
    own.add_argument("--labels", metavar="FOLDER", help="the label folder, if path is the image folder")
    own.add_argument("--label-suffix", metavar="TEXT", help="what label names end in, such as _mask.png")
    own.add_argument("--num-classes", type=int, metavar="N", help="without it, no class id is out of range")
    own.add_argument(
        "--reduce-zero-label", action="store_true", default=None, help="ignore 0, and count classes from 1"
    )
    own.add_argument("--label-map", type=_label_map, metavar="OLD:NEW,...", help="such as 255:1")
    own.add_argument(
        "--palette",
        type=_palette,
        metavar="COLOURS",
        help="the labels' colours in class order, as check prints them or as '#3c1098,#8429f6'; or indices",
    )
    own.add_argument("--ignore-index", type=int, metavar="N", help="the label value for no class")
    own.add_argument("--columns", type=int, metavar="N", help="the width of raw point files")
    own.add_argument("--run-lengths", choices=("columns", "rows"), help="a table's masks count along columns or rows")


def source_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in SOURCE_OPTIONS if (value := getattr(arguments, name, None)) is not None}


def _label_map(text: str) -> dict[int, int]:
    try:
        return {int(old): int(new) for old, new in (pair.split(":") for pair in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs such as 255:1,128:2, got {text!r}") from None


def _palette(text: str) -> str | list[tuple[int, ...]]:
    if text == "indices":
        return text
    colors = list(_COLOR.finditer(text))
    if not colors or re.search(r"\w", _COLOR.sub("", text.removeprefix("palette="))) or "{" in text:
        raise argparse.ArgumentTypeError(f"expected '(0, 0, 0), (255, 0, 0)' or '#000000,#ff0000', got {text!r}")
    return [tuple(bytes.fromhex(color[1]) if color[1] else map(int, color.groups()[1:])) for color in colors]


def one_layout(arguments: argparse.Namespace) -> Layout:
    return recognise(arguments.path, arguments.labels, arguments.split, **source_options(arguments))
