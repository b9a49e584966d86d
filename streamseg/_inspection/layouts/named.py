"""Public data sets, as they are downloaded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from streamseg._errors import DataError
from streamseg._formats.voc import read_voc_xml
from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg._inspection.layouts.pairs import pair
from streamseg._inspection.layouts.splits import SPLITS, without_union
from streamseg._inspection.layouts.twins import some
from streamseg._listings.pairing import fold
from streamseg.sources._kitti import SEQUENCES
from streamseg.sources._named import named_classes


def find_cityscapes(root: Folder) -> Iterator[Layout]:
    if images := root.get("leftImg8bit"):
        yield from (Layout("cityscapes", root.path, split, root.path, split) for split in images.folders)


def find_ade20k(root: Folder) -> Iterator[Layout]:
    for split in ("training", "validation"):
        labels = root.get("annotations", split)
        # Other sets borrow ADE20K's folder names, but not its classes.
        if labels and root.get("images", split) and any(name.startswith("ADE_") for name in labels.files):
            yield Layout("ade20k", root.path, split, root.path, split)


def find_voc(root: Folder) -> Iterator[Layout]:
    def splits(task: str) -> list[str]:
        lists = root.get("ImageSets", task)
        present = [name for name in SPLITS if lists and f"{name}.txt" in lists.files]
        if lists and not present and task == "Segmentation":  # CVAT names them after its subsets
            present = [name.removesuffix(".txt") for name in lists.files if name.endswith(".txt")]
        return without_union(present)

    if not (images := root.get("JPEGImages")):
        return
    if labels := root.get("SegmentationClass"):
        own = pair(images, labels, root, "")
        for split in splits("Segmentation"):
            listed = own.given(split=root.join(f"ImageSets/Segmentation/{split}.txt"))
            layout = listed if own.class_list or split not in SPLITS else Layout("voc", root.path, "", root.path, split)
            layout.split = listed.split = split
            layout.general = None if layout is listed else listed
            yield layout
        yield from () if splits("Segmentation") else [own]
    if (boxes := root.get("Annotations")) and boxes.sample((".xml",), 1):
        whole = with_voc_classes(Layout("voc_detection", root.path, "", root.path, None), [boxes])
        # VOC's own test list has no annotations.
        for part in [split for split in splits("Main") if split != "test" or whole.options] or [""]:
            layout = whole.given()
            layout.split, layout.arguments = part, (root.path, part or None)
            yield layout


def with_voc_classes(layout: Layout, folders: Sequence[Folder]) -> Layout:
    """With the names in the XML files of `folders`, unless they are VOC's own."""

    def count(paths: Sequence[str]) -> Counter[str]:
        names = Counter[str]()
        for path in paths:
            with suppress(DataError):  # the source will name it
                names.update(fold(found.name) for found in read_voc_xml(path).objects)
        return names

    paths = [folder.join(name) for folder in folders for name in folder.below((".xml",))]
    names, known = count(some(paths, 200)), named_classes("voc").names or ()
    if sum(names[name] for name in known) >= 0.9 * names.total():  # the rest are then typing errors
        return layout.with_names_from(folders[0], names, fold)
    names = count(paths)
    return layout.given(class_names=sorted(names)).with_names_from(folders[0], names, fold)


def find_kitti(root: Folder) -> Iterator[Layout]:
    for split in ("training", "testing"):
        if root.get(split, "velodyne") and root.get(split, "calib"):
            options = {"image": True} if root.get(split, "image_2") else {}
            yield Layout("kitti", root.path, split, root.path, split, **options)


def find_semantic_kitti(root: Folder) -> Iterator[Layout]:
    for split in ("train", "val", "test"):
        if present := [number for number in SEQUENCES[split] if root.get("sequences", f"{number:02}", "velodyne")]:
            is_whole = len(present) == len(SEQUENCES[split])
            yield Layout("semantic_kitti", root.path, split, root.path, split if is_whole else present)
