"""The training recipes beside their peers: files to batches, on one thread, with no cache."""

import argparse
from pathlib import Path

import segmentation_peers as peers
from timing import drain, machine, report, time_in_turns

import streamseg as ss


def compare(title, source, train, label_of, recipe, rounds, repeats):
    pairs = [(sample.path, str(label_of(sample.key))) for sample in source] * repeats
    loader = train(source.repeat(repeats)).batch(recipe.batch_size, stride=32).loader(workers=0)
    passes = {
        "streamseg": lambda: drain(loader),
        "mmsegmentation": peers.mmsegmentation(pairs, recipe),
        "albumentations": peers.albumentations(pairs, recipe),
    }
    report(f"{title}, {len(source)} files, {rounds} rounds of {len(pairs)} samples", time_in_turns(passes, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ade20k", type=Path, help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--cityscapes", type=Path, help="the folder with leftImg8bit and gtFine; train is used")
    parser.add_argument("--files", type=int, default=200, help="use at most this many")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    if not (arguments.ade20k or arguments.cityscapes):
        parser.error("give --ade20k, --cityscapes or both")
    print(machine())
    if ade20k := arguments.ade20k:
        source = ss.sources.ade20k(ade20k, "validation").take(arguments.files)
        compare(
            "ADE20K",
            source,
            ss.recipes.ade20k_train,
            lambda key: ade20k / "annotations/validation" / f"{key}.png",
            peers.Recipe(short=512, crop=(512, 512), reduce_zero_label=True, batch_size=4),
            arguments.rounds,
            repeats=max(48 // len(source), 1),
        )
    if cityscapes := arguments.cityscapes:
        source = ss.sources.cityscapes(cityscapes, "train").take(arguments.files)
        compare(
            "Cityscapes",
            source,
            ss.recipes.cityscapes_train,
            lambda key: cityscapes / "gtFine/train" / f"{key}_gtFine_labelIds.png",
            peers.Recipe(short=1024, crop=(512, 1024), reduce_zero_label=False, batch_size=2),
            arguments.rounds,
            repeats=1,
        )


if __name__ == "__main__":
    main()
