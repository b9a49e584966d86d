"""`streamseg check`: say what is wrong with a data set, what it holds, and how to load it."""

import argparse
import json
from functools import partial
from typing import Any

from rich.console import Console

from streamseg._cli.datasets import add_source_arguments, source_options
from streamseg._errors import printable
from streamseg._inspection.checking.folders import check_layouts
from streamseg._inspection.checking.inventory import Inventory
from streamseg._inspection.layouts import survey
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

SUMMARY = "read a whole data set, report each problem with its fix, and print the line that loads it"

_DECODE_OPTIONS = ("exif", "bands", "frames", "georeference", "max_pixels", "max_points", "max_instances")
_VOXEL_OPTIONS = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", help="a data set's folder, archive, shards, COCO JSON, YOLO YAML or CSV; a path or a URL"
    )
    parser.add_argument("--split", metavar="NAME", help="default: all")
    parser.add_argument("--json", action="store_true", help="print JSON, with up to 10,000 findings of each kind")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument(
        "--allow-unread",
        action="append",
        default=[],
        metavar="GLOB",
        help="files that need not be loaded, such as '*_instanceIds.png' or 'previews/*'; may be repeated",
    )
    parser.add_argument("--workers", type=int, metavar="N", help="threads (default: one for each core, up to 8)")
    add_source_arguments(parser)
    decoding = parser.add_argument_group("options and limits, as in decode and the sources")
    decoding.add_argument("--exif", choices=("apply", "ignore"), help="apply or ignore (default: apply)")
    decoding.add_argument("--bands", type=int, nargs="+", metavar="N", help="the bands to take, counted from 0")
    decoding.add_argument("--frames", choices=("error", "first"), help="error or first (default: error)")
    decoding.add_argument(
        "--georeference", choices=("compare", "align", "ignore"), help="compare, align or ignore (default: compare)"
    )
    for name in (*_DECODE_OPTIONS[4:], "max_annotation_bytes"):
        decoding.add_argument(f"--{name.replace('_', '-')}", type=int, metavar="N")
    voxels = parser.add_argument_group("as in voxelize, to find overflow; give all four")
    voxels.add_argument("--voxel-size", type=float, nargs=3, metavar=("X", "Y", "Z"))
    voxels.add_argument("--point-cloud-range", type=float, nargs=6, metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"))
    voxels.add_argument("--max-num-points", type=int, metavar="N")
    voxels.add_argument("--max-voxels", type=int, metavar="N")


def run(arguments: argparse.Namespace, console: Console) -> int:
    decoding, voxels = (
        {name: value for name in names if (value := getattr(arguments, name)) is not None}
        for names in (_DECODE_OPTIONS, _VOXEL_OPTIONS)
    )
    if voxels and len(voxels) < len(_VOXEL_OPTIONS):
        raise ValueError("give --voxel-size, --point-cloud-range, --max-num-points and --max-voxels together")
    found = survey(arguments.path, arguments.labels, arguments.split, **source_options(arguments))
    inventory = Inventory(found, arguments.allow_unread)
    results = check_layouts(found.layouts, partial(_steps, decoding, voxels), arguments.workers, inventory)
    is_ok = all(report.ok and not (arguments.strict and report.findings) for _, report in results)
    if arguments.json:
        sets = [{"source": x.source, "split": x.split, "code": x.code, **report.to_dict()} for x, report in results]
        print(json.dumps({"version": 1, "ok": is_ok, "sets": sets}, indent=1), file=console.file)
    else:
        console.print("\n\n".join(f"source = {printable(layout.code)}\n{report}" for layout, report in results))
    return 0 if is_ok else 1


def _steps(decoding: dict[str, Any], voxels: dict[str, Any], source: Pipe[Sample]) -> Pipe[Sample]:
    return source.decode(**decoding).voxelize(**voxels) if voxels else source.decode(**decoding)
