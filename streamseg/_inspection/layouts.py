"""Recognising how a data set is laid out, from the names of its files and a look into a few."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from streamseg import sources
from streamseg._errors import DataError, some_of
from streamseg._formats import storage
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.points import POINT_SUFFIXES
from streamseg._formats.raw_points import evident_width
from streamseg._formats.text import read_class_list, read_lines
from streamseg._formats.voc import read_voc_xml
from streamseg._formats.yolo import read_settings
from streamseg._listings.pairing import fold
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.sources._kitti import _SEQUENCES
from streamseg.sources._named import named_classes

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "masks", "mask", "segmentationclass", "annotations", "ann_dir", "gt")
_LABEL_ENDINGS = ("annot", "_labels", "_masks", "_mask", "_label", "_seg", "_gt")
_CLASS_LISTS = ("class_names.txt", "classes.txt")
_SPLITS = ("train", "training", "trainval", "val", "valid", "validation", "test", "testing")
_YAML = (".yaml", ".yml")
_MOST_JSON_FILES = 64
_SAMPLED_FILES = 200
_DEEPEST = 3
_HEAD_BYTES = 1 << 30


class Layout:
    """A call of one source.

    Attributes:
        split: Which part of the data set it is, or "".
        home: The folder that all its splits share.
    """

    def __init__(self, source: str, home: str, split: str, /, *arguments: Any, **options: Any) -> None:
        self.source, self.home, self.split, self.arguments, self.options = source, home, split, arguments, options

    @cached_property
    def pipe(self) -> Pipe[Sample]:
        """The undecoded source."""
        pipe: Pipe[Sample] = getattr(sources, self.source)(*self.arguments, **self.options)
        return pipe

    @property
    def code(self) -> str:
        """The line of Python that makes `pipe`."""
        written = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.options.items())]
        return f"ss.sources.{self.source}({', '.join(written)})"

    def given(self, **options: Any) -> "Layout":
        """None removes an option."""
        kept = {name: value for name, value in (self.options | options).items() if value is not None}
        return Layout(self.source, self.home, self.split, *self.arguments, **kept)


def recognise(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> Layout:
    """The one layout of `path`: by default its training split. The arguments are those of `find_layouts`."""
    layouts = find_layouts(path, labels, split, **options)
    if len(homes := list(dict.fromkeys(layout.home for layout in layouts))) > 1:
        raise DataError(path, f"expected one data set, found {len(homes)}: {some_of(homes)}; give one of them")
    return layouts[0]


def find_layouts(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> list[Layout]:
    """Every split of every data set at or just below `path`, with training splits first.

    Args:
        path: A folder, a COCO JSON file, a YOLO YAML file or a point file.
        labels: The folder of label maps, if `path` is the folder of their images.
        split: Only those whose split's name begins with this.
        options: For `sources.segmentation` or `sources.point_clouds`.
    """
    path = os.fspath(path)
    if labels is not None:
        images, masks = _Folder.read(path), _Folder.read(labels)
        layouts = [_pair(images, masks, images, "")]
    elif path.lower().endswith((".json", *_YAML, *POINT_SUFFIXES)) and not _is_folder(path):
        layouts = _of_file(path)
    else:
        root = _Folder.read(path)
        layouts = _labelled(root, _DEEPEST, bool(options.keys() - {"max_annotation_bytes"})) or list(_unlabelled(root))
        if not layouts:
            found = some_of([*root.folders, *root.files], 6) or "nothing"
            raise DataError(root.path, f"expected images, point clouds or their labels, found {found}; check the path")
    if options and not (layouts := [x.given(**options) for x in layouts if _takes(x.source, options)]):
        raise ValueError(f"{', '.join(options)} cannot be given for the layout of {path}")
    if split is not None:
        names = list(dict.fromkeys(layout.split for layout in layouts if layout.split))
        if not (
            layouts := [x for x in layouts if x.split == split] or [x for x in layouts if x.split.startswith(split)]
        ):
            raise DataError(path, f"there is no split {split!r}; found {some_of(names, 6) or 'no splits'}")
    return sorted(layouts, key=lambda layout: (layout.home, "train" not in layout.split, "test" in layout.split))


class _Folder:
    """The names in a folder tree, listed once."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = path, name
        self.files: list[str] = []
        self.folders: dict[str, _Folder] = {}

    @staticmethod
    def read(path: str) -> "_Folder":
        path, grouped = storage.existing_folder(path), defaultdict(list)
        for name in storage.walk(path):
            parent, _, base = name.rpartition("/")
            grouped[parent].append(base)
        root = _Folder(path, os.path.basename(path))
        for parent in sorted(grouped):
            folder = root
            for part in filter(None, parent.split("/")):
                folder = folder.folders.setdefault(part, _Folder(folder.join(part), part))
            folder.files = sorted(grouped[parent])
        return root

    def join(self, name: str) -> str:
        return os.path.join(self.path, name)

    def get(self, *parts: str) -> "_Folder | None":
        found = self.folders.get(parts[0])
        return found.get(*parts[1:]) if found and parts[1:] else found

    def first(self, names: Sequence[str], suffixes: tuple[str, ...]) -> "_Folder | None":
        """The first subfolder with one of `names`, in any letter case, that holds such files."""
        lowered = {name.lower(): folder for name, folder in self.folders.items()}
        return next((lowered[name] for name in names if name in lowered and lowered[name].sample(suffixes, 1)), None)

    def below(self, suffixes: tuple[str, ...]) -> Iterator[str]:
        yield from (name for name in self.files if name.lower().endswith(suffixes))
        for part, folder in self.folders.items():
            yield from (f"{part}/{name}" for name in folder.below(suffixes))

    def sample(self, suffixes: tuple[str, ...], count: int = _SAMPLED_FILES) -> list[str]:
        return list(islice(self.below(suffixes), count))


def _is_folder(path: str) -> bool:
    with suppress(DataError):
        return bool(storage.existing_folder(path))
    return False


def _takes(source: str, options: dict[str, Any]) -> bool:
    return options.keys() <= (getattr(sources, source).__kwdefaults__ or {}).keys()


def _of_file(path: str) -> list[Layout]:
    parent, name = storage.existing_folder(os.path.dirname(path) or "."), os.path.basename(path)
    path = os.path.join(parent, name)
    if name.lower().endswith(POINT_SUFFIXES):
        return [Layout("point_clouds", path, "", path, **_columns([path]))]
    if name.lower().endswith(_YAML):
        return list(_yolo_splits(_Folder.read(parent), path))
    root = _Folder.read(os.path.dirname(parent) if os.path.basename(parent).lower() == "annotations" else parent)
    return [_coco_file(root, path, _json_head(path))]


def _labelled(folder: _Folder, depth: int, is_recoded: bool) -> list[Layout]:
    """With `is_recoded`, the user describes the labels, so no named set's own coding applies."""
    named = () if is_recoded else (_cityscapes, _ade20k, _voc, _kitti, _semantic_kitti, _coco, _yolo)
    for finder in (*named, _paired_folders, _labelled_clouds):
        if layouts := list(finder(folder)):
            return layouts
    layouts = []
    for name, inner in folder.folders.items() if depth else ():
        for layout in _labelled(inner, depth - 1, is_recoded):
            if name.lower() in _SPLITS and layout.home == inner.path:
                layout.home, layout.split = folder.path, name.lower()
            layouts.append(layout)
    return layouts


def _cityscapes(root: _Folder) -> Iterator[Layout]:
    if images := root.get("leftImg8bit"):
        yield from (Layout("cityscapes", root.path, split, root.path, split) for split in images.folders)


def _ade20k(root: _Folder) -> Iterator[Layout]:
    for split in ("training", "validation"):
        labels = root.get("annotations", split)
        # Other sets borrow ADE20K's folder names, but not its classes.
        if labels and root.get("images", split) and any(name.startswith("ADE_") for name in labels.files):
            yield Layout("ade20k", root.path, split, root.path, split)


def _voc(root: _Folder) -> Iterator[Layout]:
    def splits(task: str) -> list[str]:
        lists = root.get("ImageSets", task)
        present = [name for name in _SPLITS if lists and f"{name}.txt" in lists.files]
        return [name for name in present if name != "trainval" or not {"train", "val"} <= set(present)]

    if not root.get("JPEGImages"):
        return
    if root.get("SegmentationClass") and not _class_names(root):
        for split in splits("Segmentation"):
            yield Layout("voc", root.path, split, root.path, split)
    if root.get("SegmentationClass") and (_class_names(root) or not splits("Segmentation")):
        yield from _paired_folders(root)
    if (boxes := root.get("Annotations")) and boxes.sample((".xml",), 1):
        options = _voc_classes(boxes)
        # VOC's own test list has no annotations.
        for part in [split for split in splits("Main") if split != "test" or options] or [""]:
            yield Layout("voc_detection", root.path, part, root.path, part or None, **options)


def _voc_classes(folder: _Folder) -> dict[str, Any]:
    def count(files: Sequence[str]) -> Counter[str]:
        names = Counter[str]()
        for file in files:
            with suppress(DataError):  # the source will name it
                names.update(fold(found.name) for found in read_voc_xml(folder.join(file))[1])
        return names

    names, known = count(folder.sample((".xml",))), named_classes("voc").names or ()
    if sum(names[name] for name in known) >= 0.9 * names.total():  # the rest are then typing errors
        return {}
    return {"class_names": sorted(count(list(folder.below((".xml",)))))}


def _kitti(root: _Folder) -> Iterator[Layout]:
    for split in ("training", "testing"):
        if root.get(split, "velodyne") and root.get(split, "calib"):
            options = {"image": True} if root.get(split, "image_2") else {}
            yield Layout("kitti", root.path, split, root.path, split, **options)


def _semantic_kitti(root: _Folder) -> Iterator[Layout]:
    for split in ("train", "val", "test"):
        if present := [number for number in _SEQUENCES[split] if root.get("sequences", f"{number:02}", "velodyne")]:
            is_whole = len(present) == len(_SEQUENCES[split])
            yield Layout("semantic_kitti", root.path, split, root.path, split if is_whole else present)


def _coco(root: _Folder) -> Iterator[Layout]:
    layouts = []
    for folder in filter(None, (root, root.first(["annotations"], (".json",)))):
        names = [name for name in folder.files if name.lower().endswith(".json")]
        for path in map(folder.join, names if len(names) <= _MOST_JSON_FILES else []):
            head = _json_head(path)
            if b'"images"' in head and b'"file_name"' in head and not re.search(rb'"caption"\s*:', head):
                layouts.append(_coco_file(root, path, head))
    # COCO's one download of annotations covers splits whose images the user may not have.
    placed = [x for x in layouts if not re.search(r"\d{4}$", x.split) or x.arguments[0].endswith(x.split)]
    return iter((placed or layouts) if root.sample(IMAGE_SUFFIXES, 1) else [])


def _json_head(path: str) -> bytes:
    """Enough of a file to reach its annotations, in any Unicode encoding."""
    with suppress(DataError), storage.open_file(path) as file:
        size = storage.stamp(path)[0]
        return file.read(size if 0 <= size < _HEAD_BYTES else _HEAD_BYTES).replace(b"\0", b"")
    return b""


def _coco_file(root: _Folder, path: str, head: bytes) -> Layout:
    words = re.split(r"[_.]", os.path.basename(path))[:-1]
    split = next((word for word in reversed(words) if word.lower().startswith(_SPLITS)), "")
    images = (root.get(split) or root.get("images", split) or root.get("images") or root).path
    if b'"segments_info"' in head:
        return Layout("coco_panoptic", root.path, split, images, path)
    patterns = {"masks": rb'"segmentation"\s*:\s*(\[[\s\[]*["\d-]|\{)', "keypoints": rb'"keypoints"\s*:\s*\[\s*[\d-]'}
    options = {name: True for name, pattern in patterns.items() if re.search(pattern, head)}
    return Layout("coco", root.path, split, images, path, **options)


def _yolo(root: _Folder) -> Iterator[Layout]:
    if not (root.sample((".txt",), 1) and root.sample(IMAGE_SUFFIXES, 1)):
        return
    configs = [root.join(name) for name in root.files if name.lower().endswith(_YAML)]
    configs = [path for path in configs if re.search(rb"(?mi)^\W*(names|nc)\W*:", _json_head(path))]
    for config in configs:
        yield from _yolo_splits(root, config)
    for split in () if configs else _SPLITS:
        labels = root.get("labels", split) or root.get(split, "labels")
        if labels and labels.sample((".txt",), 1):
            yield Layout("yolo", root.path, split, root.path, split, **_yolo_masks(labels))
    labels = root.first(["labels"], (".txt",))
    is_flat = labels and not labels.folders.keys() & set(_SPLITS) and not labels.sample(IMAGE_SUFFIXES, 1)
    if labels and is_flat and not configs and root.get("images"):
        yield Layout("yolo", root.path, "train", root.path, **_yolo_masks(labels))


def _yolo_splits(root: _Folder, config: str) -> Iterator[Layout]:
    try:
        settings = read_settings(config)
    except DataError:  # the source will name the fault
        yield Layout("yolo", root.path, "train", config)
        return
    options = {} if settings.keypoint_shape else _yolo_masks(root)
    for split in [split for split in _SPLITS if settings.paths.get(split)] or ["train"]:
        yield Layout("yolo", root.path, split, config, split, **options)


def _yolo_masks(folder: _Folder) -> dict[str, Any]:
    is_polygon = []
    for name in folder.sample((".txt",)):
        with suppress(DataError):
            is_polygon += [len(line.split()) > 6 for _, line in read_lines(folder.join(name)) if line[0].isdecimal()]
    return {"masks": True} if 2 * sum(is_polygon) > len(is_polygon) else {}


def _paired_folders(root: _Folder) -> Iterator[Layout]:
    images, labels = root.first(_IMAGE_FOLDERS, IMAGE_SUFFIXES), root.first(_LABEL_FOLDERS, IMAGE_SUFFIXES)
    if images and labels:
        splits = [name for name in images.folders if name.lower() in _SPLITS and name in labels.folders]
        yield from (_pair(images.folders[name], labels.folders[name], root, name.lower()) for name in splits)
        yield from () if splits else [_pair(images, labels, root, "")]
        return
    for name, folder in root.folders.items():
        beside = root.first([name.lower() + ending for ending in _LABEL_ENDINGS], IMAGE_SUFFIXES)
        if beside and folder.sample(IMAGE_SUFFIXES, 1):
            yield _pair(folder, beside, root, name.lower())


def _pair(images: _Folder, labels: _Folder, root: _Folder, split: str) -> Layout:
    stems = {os.path.splitext(name)[0] for name in images.below(IMAGE_SUFFIXES)}
    endings = Counter[str]()
    for name in labels.sample(IMAGE_SUFFIXES):
        cuts = (at for at in range(len(name) - 1, 0, -1) if name[at] in "._-" and name[:at] in stems)
        if (cut := next(cuts, None)) is not None:
            endings["" if name[:cut] == os.path.splitext(name)[0] else name[cut:].lower()] += 1
    ending = max(endings, key=endings.__getitem__, default="")
    options = {"label_suffix": ending} if ending else {}
    return Layout("segmentation", root.path, split, images.path, labels.path, **options, **_class_names(root))


def _class_names(root: _Folder) -> dict[str, Any]:
    listed = next((name for name in root.files if name.lower() in _CLASS_LISTS), None)
    names = read_class_list(root.join(listed)) if listed else []
    # labelme's list gives __ignore__ the id −1.
    names = names[1:] if names[:1] == ["__ignore__"] else names
    return {"class_names": names} if names else {}


def _labelled_clouds(root: _Folder) -> Iterator[Layout]:
    points = root.first(("points", "velodyne", "clouds", "lidar", "scans"), POINT_SUFFIXES)
    if points and (labels := root.first(_LABEL_FOLDERS, (".npy", ".label"))):
        columns = _columns([points.join(name) for name in points.sample(POINT_SUFFIXES)])
        yield Layout("point_clouds", root.path, "", points.path, labels=labels.path, **columns)


def _columns(paths: list[str]) -> dict[str, Any]:
    """A raw file states no width. One is taken only if most of a few files plainly have it."""
    widths = Counter[int | None]()
    for path in [path for path in paths if path.lower().endswith(".bin")][:5]:
        with suppress(DataError):
            widths[evident_width(storage.read_bytes(path), 5 if path.lower().endswith(".pcd.bin") else 4)] += 1
    width = max(widths, key=widths.__getitem__, default=None)
    return {"columns": width} if width and 2 * widths[width] > widths.total() else {}


def _unlabelled(root: _Folder) -> Iterator[Layout]:
    """Or images with their labels among them."""
    images = root.sample(IMAGE_SUFFIXES)
    for ending in (f"{ending}.png" for ending in _LABEL_ENDINGS[1:]):
        stems = {name[: -len(ending)] for name in images if name.lower().endswith(ending)}
        suffixes = {suffix.lower() for stem, suffix in map(os.path.splitext, images) if stem in stems}
        if len(stems) > len(images) / 5 and suffixes:
            options = {"image_suffix": sorted(suffixes), "label_suffix": ending}
            yield Layout("segmentation", root.path, "", root.path, root.path, **options)
            return
    clouds = root.sample(tuple(suffix for suffix in POINT_SUFFIXES if not images or suffix not in (".txt", ".csv")))
    if len(clouds) > len(images):
        yield Layout("point_clouds", root.path, "", root.path, **_columns([root.join(name) for name in clouds]))
    elif images:
        yield Layout("images", root.path, "", root.path)
