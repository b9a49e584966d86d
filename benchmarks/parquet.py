"""The ADE20K recipe from Parquet, beside the same files loose and beside `datasets` with albumentations.

python benchmarks/parquet.py ADEChallengeData2016
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import datasets
import numpy as np
import peers
import pyarrow as pa
import pyarrow.parquet as pq
from timing import drain, machine, report, time_in_turns

import streamseg as ss

RECIPE = peers.Recipe(short=512, crop=(512, 512), reduce_zero_label=True, batch_size=4)
FEATURES = datasets.Features({"image": datasets.Image(), "annotation": datasets.Image()})
ROWS_IN_A_GROUP = 20


def write_set(root, folder, rows):
    """Loose files and a Parquet file with the same rows. No row group repeats a file, which it would store once."""
    originals = sorted((root / "images/validation").glob("*.jpg"))
    columns = {"image": [], "annotation": []}
    for row in range(rows):
        image = originals[row % len(originals)]
        for column, file in zip(columns, (image, root / "annotations/validation" / f"{image.stem}.png"), strict=True):
            (folder / column).mkdir(exist_ok=True)
            shutil.copyfile(file, folder / column / f"{row:05}{file.suffix}")
            columns[column].append({"bytes": file.read_bytes(), "path": file.name})
    table = pa.table(columns, FEATURES.arrow_schema).append_column("name", [[f"{row:05}" for row in range(rows)]])
    pq.write_table(table, folder / "train.parquet", row_group_size=min(ROWS_IN_A_GROUP, len(originals)))
    return table.nbytes


def contenders(root, folder, rows):
    size, coding = write_set(root, folder, rows), {"num_classes": 150, "reduce_zero_label": True}

    def ours(source):
        loader = ss.recipes.ade20k_train(source.shuffle()).batch(RECIPE.batch_size, stride=32).loader(workers=0)
        return lambda: drain(loader)

    # With memory for a third of the file, every pass must read its row groups again.
    options = {"label": "annotation", "key": "name", **coding}
    parquet = ss.sources.parquet(folder / "train.parquet", memory_mb=size / 3e6, **options)
    datasets.disable_progress_bars()
    table = datasets.Dataset.from_parquet(str(folder / "train.parquet"), cache_dir=str(folder / "cache"))
    augment = peers.albumentations_steps(RECIPE)

    def transform(batch):
        pairs = zip(batch["image"], batch["annotation"], strict=True)
        images = ((image if image.mode == "RGB" else image.convert("RGB"), label) for image, label in pairs)
        return {"pair": [augment(np.asarray(image), np.asarray(label)) for image, label in images]}

    theirs, order = table.with_transform(transform), np.random.default_rng(0).permutation(rows).tolist()
    return {
        "streamseg": ours(parquet),
        "loose files": ours(ss.sources.segmentation(folder / "image", folder / "annotation", **coding)),
        "huggingface()": ours(ss.sources.huggingface(table, **options)),
        "datasets": peers.in_batches(lambda row: theirs[row]["pair"], order, RECIPE.batch_size),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ade20k", type=Path, help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--rows", type=int, default=240)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        passes = contenders(given.ade20k, Path(scratch), given.rows)
        report("ADE20K from Parquet", time_in_turns(passes, given.rounds))
