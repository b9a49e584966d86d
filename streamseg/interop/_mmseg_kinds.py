"""mmsegmentation's types of data set: their files' names, and their classes."""

import json
import os
from importlib import resources
from typing import Any, NamedTuple

from streamseg._errors import DataError, some_of
from streamseg._formats.text import read_lines
from streamseg._storage import absolute
from streamseg._structures.classes import Classes
from streamseg.sources._named import named_classes


class _Kind(NamedTuple):
    img_suffix: str = ".jpg"
    seg_map_suffix: str = ".png"
    reduce_zero_label: bool = False
    table: str | None = None
    """Our own table of its classes, if there is one."""


TRAIN_IDS = "_gtFine_labelTrainIds.png"
KINDS = {
    "CustomDataset": _Kind(),
    "BaseSegDataset": _Kind(),
    "ADE20KDataset": _Kind(reduce_zero_label=True, table="ade20k"),
    "CityscapesDataset": _Kind("_leftImg8bit.png", TRAIN_IDS, table="cityscapes"),
    "PascalVOCDataset": _Kind(table="voc"),
    "BDD100KDataset": _Kind(table="cityscapes"),
    "ChaseDB1Dataset": _Kind(".png", "_1stHO.png"),
    "COCOStuffDataset": _Kind(".jpg", "_labelTrainIds.png"),
    "DarkZurichDataset": _Kind("_rgb_anon.png", "_gt_labelTrainIds.png", table="cityscapes"),
    "DRIVEDataset": _Kind(".png", "_manual1.png"),
    "FaceOccludedDataset": _Kind(),
    "HRFDataset": _Kind(".png"),
    "iSAIDDataset": _Kind(".png", "_instance_color_RGB.png"),
    "ISPRSDataset": _Kind(".png", reduce_zero_label=True),
    "LIPDataset": _Kind(),
    "LoveDADataset": _Kind(".png", reduce_zero_label=True),
    "MapillaryDataset_v1": _Kind(),
    "MapillaryDataset_v2": _Kind(),
    "NightDrivingDataset": _Kind("_leftImg8bit.png", "_gtCoarse_labelTrainIds.png", table="cityscapes"),
    "PascalContextDataset": _Kind(),
    "PascalContextDataset59": _Kind(reduce_zero_label=True),
    "PotsdamDataset": _Kind(".png", reduce_zero_label=True),
    "REFUGEDataset": _Kind(".png"),
    "STAREDataset": _Kind(".png", ".ah.png"),
    "SynapseDataset": _Kind(),
}


def _own_classes(type_name: str) -> Classes:
    if table := KINDS[type_name].table:
        return named_classes(table)
    names = json.loads(resources.files(__package__).joinpath("_mmseg_classes.json").read_bytes()).get(type_name)
    return Classes(len(names), tuple(names)) if names else Classes()


def chosen_classes(type_name: str, names: Any, colors: Any, ignore_index: int) -> tuple[Classes, dict[int, int]]:
    """The classes, and the label map that takes the data set's own to them."""
    own = _own_classes(type_name)
    classes, label_map = own._replace(ignore_index=ignore_index), {}
    if names is not None:
        if isinstance(names, str | os.PathLike):
            try:
                names = [line for _, line in read_lines(absolute(names))]
            except DataError as error:
                error.add_note(f"classes is one string, so it is read as a file; for one class, write ({names!r},)")
                raise
        if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"classes must be a list of names, or a file with one a line, got {names!r:.80}")
        names = tuple(name.strip() for name in names)
        classes = Classes(len(names), names, None, ignore_index)
        if own.names is not None:
            if unknown := [repr(name) for name in names if name not in own.names]:
                raise ValueError(f"classes must be among the data set's own, which lack {some_of(unknown)}")
            if own.palette is not None:
                classes = classes._replace(palette=tuple(own.palette[own.names.index(name)] for name in names))
            if names != own.names:
                label_map = {old: names.index(name) if name in names else 255 for old, name in enumerate(own.names)}
    if colors is not None and len(colors) == classes.number:
        classes = classes._replace(palette=tuple((int(red), int(green), int(blue)) for red, green, blue in colors))
    return classes, label_map
