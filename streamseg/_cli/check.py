"""`streamseg check`: say what is wrong with a data set, what it holds, and how to load it."""

import argparse
import json
from functools import partial
from typing import Any

from rich.console import Console

from streamseg._errors import printable
from streamseg._inspection.checking.folders import check_layouts
from streamseg._inspection.layouts import find_layouts
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

SUMMARY = "read a whole data set, report each problem with its fix, and print the line that loads it"

_SOURCE_OPTIONS = (
    "num_classes",
    "label_suffix",
    "reduce_zero_label",
    "label_map",
    "ignore_index",
    "columns",
    "max_annotation_bytes",
)
_DECODE_OPTIONS = ("exif", "max_pixels", "max_points", "max_instances")
_VOXEL_OPTIONS = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a data set's folder, or its COCO JSON, YOLO YAML or point file")
    parser.add_argument("--split", metavar="NAME", help="default: all")
    parser.add_argument("--json", action="store_true", help="print JSON, with up to 10,000 findings of each kind")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--workers", type=int, metavar="N", help="threads (default: one for each core, up to 8)")
    add_source_arguments(parser)
    decoding = parser.add_argument_group("EXIF and limits, as in decode and the sources")
    decoding.add_argument("--exif", choices=("apply", "ignore"))
    for name in (*_DECODE_OPTIONS[1:], "max_annotation_bytes"):
        decoding.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="N")
    voxels = parser.add_argument_group("as in voxelize, to find overflow; give all four")
    voxels.add_argument("--voxel-size", type=float, nargs=3, metavar=("X", "Y", "Z"))
    voxels.add_argument("--point-cloud-range", type=float, nargs=6, metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"))
    voxels.add_argument("--max-num-points", type=int, metavar="N")
    voxels.add_argument("--max-voxels", type=int, metavar="N")


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    own = parser.add_argument_group("your own labels and clouds, as in sources.segmentation and point_clouds")
    own.add_argument("--labels", metavar="FOLDER", help="the label folder, if path is the image folder")
    own.add_argument("--label-suffix", metavar="TEXT", help="what label names end in, such as _mask.png")
    own.add_argument("--num-classes", type=int, metavar="N", help="without it, no class id is out of range")
    own.add_argument("--reduce-zero-label", action="store_true", default=None)
    own.add_argument("--label-map", type=_label_map, metavar="OLD:NEW,...", help="such as 255:1")
    own.add_argument("--ignore-index", type=int, metavar="N")
    own.add_argument("--columns", type=int, metavar="N", help="the width of raw point files")


def source_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _SOURCE_OPTIONS if (value := getattr(arguments, name, None)) is not None}


def _label_map(text: str) -> dict[int, int]:
    try:
        return {int(old): int(new) for old, new in (pair.split(":") for pair in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs such as 255:1,128:2, got {text!r}") from None


def run(arguments: argparse.Namespace, console: Console) -> int:
    source, decoding, voxels = (
        {name: value for name in names if (value := getattr(arguments, name)) is not None}
        for names in (_SOURCE_OPTIONS, _DECODE_OPTIONS, _VOXEL_OPTIONS)
    )
    if voxels and len(voxels) < len(_VOXEL_OPTIONS):
        raise ValueError("give --voxel-size, --point-cloud-range, --max-num-points and --max-voxels together")
    layouts = find_layouts(arguments.path, arguments.labels, arguments.split, **source)
    results = check_layouts(layouts, partial(_steps, decoding, voxels), arguments.workers)
    is_ok = all(report.ok and not (arguments.strict and report.findings) for _, report in results)
    if arguments.json:
        sets = [{"source": x.source, "split": x.split, "code": x.code, **report.to_dict()} for x, report in results]
        print(json.dumps({"version": 1, "ok": is_ok, "sets": sets}, indent=1), file=console.file)
    else:
        console.print("\n\n".join(f"{printable(layout.code)}\n{report}" for layout, report in results))
    return 0 if is_ok else 1


def _steps(decoding: dict[str, Any], voxels: dict[str, Any], source: Pipe[Sample]) -> Pipe[Sample]:
    return source.decode(**decoding).voxelize(**voxels) if voxels else source.decode(**decoding)
