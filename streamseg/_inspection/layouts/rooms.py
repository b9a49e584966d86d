"""Indoor rooms, in Pointcept's and in mmdetection3d's layout."""

from collections.abc import Iterator

from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg.sources._rooms import S3DIS_ROOM, S3DIS_SPLITS, SCANNET_LIST, SCANNET_ROOM


def find_rooms(root: Folder) -> Iterator[Layout]:
    if (points := root.get("points")) is None:
        parts = [name for name, folder in root.folders.items() if _holds_rooms(folder)]
        is_whole = _holds_rooms(root) and not parts
    else:
        rooms = [name[:-4] for name in points.files if name.endswith(".bin")]
        areas, lists = [S3DIS_ROOM.fullmatch(room) for room in rooms], root.get("meta_data")
        if not rooms or not (root.get("semantic_mask") or all(areas) or all(map(SCANNET_ROOM.fullmatch, rooms))):
            return
        listed = {f"meta_data/{name}" for name in lists.files} if lists else set()
        parts = [split for split in ("train", "val", "test") if SCANNET_LIST.format(split) in listed]
        parts = sorted({area[1] for area in areas if area}) if all(areas) else parts
        is_whole = not parts
    if is_whole:
        yield Layout("rooms", root.path, "", root.path, None)
    for split in ("train", "val"):
        if present := [area for area in S3DIS_SPLITS[split] if area in parts]:
            yield Layout(
                "rooms", root.path, split, root.path, split if tuple(present) == S3DIS_SPLITS[split] else present
            )
            parts = [part for part in parts if part not in present]
    yield from (Layout("rooms", root.path, part, root.path, part) for part in parts)


def _holds_rooms(folder: Folder) -> bool:
    return any("coord.npy" in room.files for room in folder.folders.values())
