"""Which tables and which scenes a split of nuScenes means. The tables themselves do not say."""

import os
from collections.abc import Sequence

import numpy as np

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.linked_tables import Table
from streamseg._formats.text import read_lines
from streamseg._storage import absolute, existing_folder, isdir, isfile, listdir
from streamseg._typing import Array

# The benchmark's scenes by number, as nuscenes-devkit 1.2.0 lists them.
_NUMBERS = {
    "train": """1-2 4-11 19-34 41-76 120-135 138-139 149-152 154-155 157-168 170-185 187-188 190-196 199-200 202-204
        206-214 218-220 222 224-264 283-306 315-318 321 323-324 328 347-386 388-403 405-408 410-459 461-465 467-469
        471-472 474-480 499-502 504-515 517-518 525-539 541-546 566 568 570-578 580 582-600 639-679 681 683-689 695-698
        700-701 703-719 726-728 730-731 733-741 744 746-747 749-752 757-765 767-769 786-787 789-792 803-806 808-813
        815-817 819-822 847-856 858 860-866 868-873 875-878 880 882-903 945 947 949 952-953 955-961 975-984 988-992
        994-1025 1044-1058 1074-1102 1104-1110""",
    "val": """3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 775
        777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073""",
    "test": """77-91 111-119 140 142-148 265-266 279-282 307-314 333-343 481-498 547-551 601-604 606-624 827-831 833-842
        844-846 932-933 935-943 1026-1043""",
    "mini_train": "61 553 655 757 796 1077 1094 1100",
    "mini_val": "103 916",
}
SPLITS = (*_NUMBERS, "all")


def official_scenes(split: str) -> list[str]:
    spans = [[int(number) for number in span.split("-")] for span in _NUMBERS[split].split()]
    return [f"scene-{number:04}" for span in spans for number in range(span[0], span[-1] + 1)]


def _holds_tables(folder: str) -> bool:
    return isfile(os.path.join(folder, "scene.json"))


def find_tables(root: str, split: object, version: str | None) -> str:
    """The name of the tables' folder in `root`."""
    if version is not None:
        existing_folder(os.path.join(root, version), "give version= the name of the tables' folder")
        return version
    names = sorted(listdir(root))
    found = [name for name in names if isdir(path := os.path.join(root, name)) and _holds_tables(path)]
    if not found:
        problem = f"expected a folder of tables in it, such as v1.0-trainval, found {some_of(names, 6) or 'nothing'}"
        raise DataError(root, problem, kind="invalid", fix="give the folder that holds the tables' folder and samples")
    is_mini = split in ("mini_train", "mini_val")
    usual = ["v1.0-test"] if split == "test" else ["v1.0-mini"] * is_mini + ["v1.0-trainval"]
    if chosen := next((name for name in usual if name in found), None):
        return chosen
    if len(found) > 1:
        raise DataError(root, f"it has the tables {some_of(found, 6)}", kind="invalid", fix="choose with version=")
    return found[0]


def chosen_scenes(scenes: Table, split: str | Sequence[str], version: str) -> Array:
    """For each row of `scenes`, whether it is in the split."""
    if split == "all":
        return np.ones(len(scenes), bool)
    present = scenes["name"].tolist()
    if split in ("train", "val") and version.endswith("mini"):  # whose training scenes include two of "val"
        split = f"mini_{split}"
    if not isinstance(split, str):
        wanted = list(split)
    elif split in _NUMBERS:
        wanted = official_scenes(split)
    elif isfile(path := absolute(split)):
        wanted = [name for _, name in read_lines(path) if not name.startswith("#")]
    else:
        raise ValueError(f"split must be {', '.join(SPLITS)}, a list of scene names or a file of them, got {split!r}")
    is_official, missing = isinstance(split, str) and split in _NUMBERS, sorted(set(wanted) - set(present))
    if len(missing) == len(set(wanted)) or (missing and not is_official):
        problem = f"it lacks the scenes {some_of(missing) or 'of an empty split'}, and has {some_of(present) or 'none'}"
        raise DataError(scenes.path, problem, kind="missing", fix="give split= the names of yours, or 'all'")
    if missing:
        warn(
            f"{version} lacks {some_of(missing)} of the split {split}",
            kind="notice",
            fix="give split= the names of yours",
        )
    return np.isin(scenes["name"], wanted)
