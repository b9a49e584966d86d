"""mmsegmentation's data set configs as pipes."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamseg._arguments import flag, integer
from streamseg._listings.pairing import list_unlabelled
from streamseg._loading.streams import Planned
from streamseg._pipe.building import derived
from streamseg._pipe.combining import concat
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._plan.sampling import Picked
from streamseg._storage import absolute, existing_folder, is_url, walk
from streamseg._structures.classes import Recoding
from streamseg._typing import PathLike
from streamseg.interop._mmseg_config import (
    LOCAL_FILES,
    Config,
    Context,
    Samples,
    as_list,
    call_with,
    only,
    type_of,
    within,
)
from streamseg.interop._mmseg_kinds import KINDS, TRAIN_IDS, chosen_classes
from streamseg.interop._mmseg_loading import MmsegLoad
from streamseg.interop._mmseg_pipeline import flattened, moves_pixels, translate
from streamseg.sources import segmentation
from streamseg.sources._named import CITYSCAPES_LABEL_IDS


def from_mmseg(dataset_config: Config | Sequence[Config]) -> Samples:
    """An unbatched pipe for one of mmsegmentation's data sets. It needs no OpenMMLab package.

    It neither shuffles nor shards. Test-time augmentation makes `views`. Labels that the pipeline would not move,
    as at test time, are in `batch.original_semantic` alone. A step or an argument that cannot be honoured raises a
    ValueError that names it.

    Args:
        dataset_config: Such as `cfg.data.train` of 0.x, or `cfg.train_dataloader.dataset` of 1.x.
    """
    if isinstance(dataset_config, list | tuple):
        return _concat(dataset_config)
    if not isinstance(dataset_config, Mapping) or "type" not in dataset_config:
        raise TypeError(
            "from_mmseg takes a data set's dict with a 'type', such as cfg.data.train or "
            f"cfg.train_dataloader.dataset, got {dataset_config!r:.80}"
        )
    name = type_of(dataset_config)
    with within(name):
        if name in ("RepeatDataset", "ConcatDataset"):
            return call_with(_repeat if name == "RepeatDataset" else _concat, dataset_config)
        if name not in KINDS:
            raise ValueError(
                "cannot honour this type of data set; for images beside label maps, use CustomDataset (0.x) or "
                "BaseSegDataset (1.x) with its classes, img_suffix and seg_map_suffix"
            )
        is_0 = "img_dir" in dataset_config or name == "CustomDataset"
        return call_with(_dataset_0 if is_0 else _dataset_1, dataset_config, name)


def _repeat(dataset: Config, times: int, lazy_init: bool = False) -> Samples:
    return from_mmseg(dataset).repeat(integer("times", times, 1))


def _concat(datasets: Any, separate_eval: bool = True, lazy_init: bool = False, ignore_keys: Any = None) -> Samples:
    return _joined([from_mmseg(dataset) for dataset in as_list(datasets)])


def _joined(pipes: list[Samples]) -> Samples:
    return pipes[0] if len(pipes) == 1 else concat(pipes)


def _dataset_0(
    type_name: str,
    img_dir: Any,
    ann_dir: Any = None,
    split: Any = None,
    classes: Any = None,
    palette: Any = None,
    gt_seg_map_loader_cfg: Any = None,
    file_client_args: Any = None,
    separate_eval: bool = True,
    **shared: Any,
) -> Samples:
    only("gt_seg_map_loader_cfg", gt_seg_map_loader_cfg, None, {})
    only("file_client_args", file_client_args, *LOCAL_FILES)
    columns = [as_list(paths) for paths in (img_dir, ann_dir, split)]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError("the lists in img_dir, ann_dir and split must be equally long")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return _joined([call_with(_dataset, shared, "0.x", type_name, paths, classes, palette, None) for paths in rows])


def _dataset_1(
    type_name: str,
    data_prefix: Any = None,
    ann_file: Any = "",
    metainfo: Any = None,
    indices: Any = None,
    filter_cfg: Any = None,
    backend_args: Any = None,
    serialize_data: bool = True,
    lazy_init: bool = False,
    max_refetch: int = 1000,
    **shared: Any,
) -> Samples:
    only("filter_cfg", filter_cfg, None, {})
    only("backend_args", backend_args, *LOCAL_FILES)
    folders = {"img_path": "", "seg_map_path": ""} if data_prefix is None else data_prefix
    if not isinstance(folders, Mapping) or folders.keys() - {"seg_map_path"} != {"img_path"}:
        raise ValueError(f"data_prefix must have img_path and perhaps seg_map_path, got {data_prefix!r:.120}")
    if not isinstance(metainfo, Mapping | None):
        raise TypeError(f"metainfo must be a dict with classes and palette, got {metainfo!r:.80}")
    paths, about = (folders["img_path"], folders.get("seg_map_path"), ann_file or None), metainfo or {}
    return call_with(_dataset, shared, "1.x", type_name, paths, about.get("classes"), about.get("palette"), indices)


def _dataset(
    version: str,
    type_name: str,
    paths: tuple[Any, ...],
    names: Any,
    colors: Any,
    chosen: Any,
    /,
    pipeline: Any,
    data_root: Any = None,
    img_suffix: str | None = None,
    seg_map_suffix: str | None = None,
    reduce_zero_label: bool | None = None,
    ignore_index: int = 255,
    test_mode: bool = False,
) -> Samples:
    """What the versions share. `paths` are the images' folder, the labels' folder and the list of names."""
    images = _located(data_root, paths[0])
    labels, split = (None if path is None else _located(data_root, path) for path in paths[1:])
    kind = KINDS[type_name]
    image_suffix = kind.img_suffix if img_suffix is None else img_suffix
    label_suffix = kind.seg_map_suffix if seg_map_suffix is None else seg_map_suffix
    for name, suffix in (("img_suffix", image_suffix), ("seg_map_suffix", label_suffix)):
        if not isinstance(suffix, str) or not suffix:
            raise ValueError(f"cannot honour {name}={suffix!r}; give one ending, such as '.png'")
    reduces = kind.reduce_zero_label if reduce_zero_label is None else flag("reduce_zero_label", reduce_zero_label)
    with within("pipeline"):
        loads, moves, reduces = _label_handling(list(flattened(pipeline)), version, reduces)
    if loads and labels is None:
        raise ValueError(f"LoadAnnotations needs {'ann_dir' if version == '0.x' else 'seg_map_path in data_prefix'}")
    classes, label_map = chosen_classes(type_name, names, colors, integer("ignore_index", ignore_index))
    if reduces or label_map:
        only("ignore_index", ignore_index, 255, fix="reduce_zero_label and subsets of classes write 255")

    images = existing_folder(images)
    # 0.x scores against ann_dir even though its test pipelines load no labels.
    if labels is None or (version == "1.x" and not loads):
        labels, pipe = None, listed_pipe(list_unlabelled(images, [image_suffix], split), f"images({images!r})")
    else:
        labels = existing_folder(labels)
        if label_suffix == TRAIN_IDS and not reduces and _has_label_ids_only(labels):
            train_ids = {old: label_map.get(new, new) for new, old in enumerate(CITYSCAPES_LABEL_IDS)}
            label_suffix, label_map = "_gtFine_labelIds.png", dict.fromkeys(range(34), ignore_index) | train_ids
        pipe = segmentation(
            images,
            labels,
            num_classes=classes.number,
            reduce_zero_label=reduces,
            label_map=label_map,
            ignore_index=None if ignore_index == 255 and (classes.number or 0) <= 255 else ignore_index,
            image_suffix=image_suffix,
            label_suffix=label_suffix,
            split=split,
        )
    if reduces or label_map:
        classes = classes._replace(recoding=Recoding(reduces, tuple(label_map.items())))
    pipe = _in_their_order(Pipe(dataclasses.replace(program_of(pipe), classes=classes)), split is None, chosen)
    pipe = pipe.decode()._then(MmsegLoad(images, labels, image_suffix, label_suffix, reduces, moves))
    return translate(pipe, pipeline, Context(version, ignore_index))


def _located(root: PathLike | None, path: PathLike) -> str:
    return absolute(path if is_url(os.fspath(path)) else os.path.join(root or "", path) or ".")


def _label_handling(entries: list[Config], version: str, reduces: bool) -> tuple[bool, bool, bool]:
    """Whether the pipeline loads labels, whether they follow its geometry, and whether their 0 is ignored."""
    if not entries or type_of(entries[0]) != "LoadImageFromFile":
        raise ValueError(f"it must begin with LoadImageFromFile, got {type_of(entries[0]) if entries else 'nothing'}")
    places = [place for place, entry in enumerate(entries) if type_of(entry) == "LoadAnnotations"]
    if not places:
        return False, False, reduces
    if len(places) > 1:
        raise ValueError("cannot honour a second LoadAnnotations")
    before, after = (list(filter(moves_pixels, part)) for part in (entries[: places[0]], entries[places[0] :]))
    if before and after:
        raise ValueError(
            f"cannot honour LoadAnnotations between {type_of(before[-1])} and {type_of(after[0])}, "
            "where labels and images would not match; put it before both, or after"
        )
    given = entries[places[0]].get("reduce_zero_label")
    if version == "1.x" and given not in (None, reduces):
        raise ValueError(f"LoadAnnotations has reduce_zero_label={given}, but the data set has {reduces}; give one")
    return True, not before, reduces if version == "1.x" else bool(given)


def _has_label_ids_only(folder: str) -> bool:
    """Whether Cityscapes is as it was downloaded, without mmsegmentation's converted labels."""
    endings = {name.rpartition("_")[2] for name in walk(folder)}
    return "labelIds.png" in endings and "labelTrainIds.png" not in endings


def _in_their_order(pipe: Samples, is_sorted: bool, indices: Any) -> Samples:
    """mmsegmentation sorts whole file names, where we sort keys, and its `evaluate` pairs results by position."""
    source = program_of(pipe).source
    assert isinstance(source, Planned)
    listed = order = list(range(len(source.listing)))
    if is_sorted:
        order = sorted(listed, key=lambda index: source.listing.sample(index).path or "")
    if indices is not None:
        if isinstance(indices, int):
            indices = range(indices) if indices >= 0 else range(indices, 0)
        if not 0 < len(indices) <= len(order) or not all(
            -len(order) <= integer("indices", i) < len(order) for i in indices
        ):
            raise ValueError(f"indices must choose among the {len(order)} samples, got {indices!r:.80}")
        order = [order[index] for index in indices]
        if len(set(order)) < len(order):
            raise ValueError("cannot honour indices that name a sample twice")
    if order == listed:
        return pipe
    return Pipe(
        derived(program_of(pipe), f"picked({len(order)})", source=source.reordered(Picked(np.array(order, np.int64))))
    )
