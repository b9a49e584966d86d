"""Recipes that users bring, run by their library and translated by streamseg: files to batches, on one thread.

AlbumentationsX imports under albumentations' name, so each library lives in a process of its own. The processes take
turns, and each also times the translation of its own library's recipes, whose defaults differ.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import torch
from timing import drain, machine, ratio

import streamseg as ss

os.environ["ALBUMENTATIONS_NO_TELEMETRY"] = "1"
SIDE, BATCH = 512, 4
TARGETS = ("affine", "aerial", "heavy", "elastic")
OF_TORCHVISION = ("torchvision crop", "torchvision warp")
RECIPES = (*TARGETS, "scale and crop", "medical", "tutorial", "lesions", *OF_TORCHVISION)


def albumentations_recipe(name):
    import albumentations as A

    padded, is_x = {"fill": 0, "fill_mask": 255}, A.__version__ != "2.0.8"
    if is_x:  # its Perspective takes a mask's width for its channels, and fails past OpenCV 5's limit of 128
        sys.modules["albucore.geometric"]._MAX_OPENCV_CHANNELS = SIDE
    square, crop, shift = A.Resize(SIDE, SIDE), A.RandomCrop(SIDE, SIDE), (-0.1, 0.1)
    if name == "affine":
        steps = [square, A.Affine((0.75, 1.25), shift, rotate=(-30, 30), p=1, **padded), A.HorizontalFlip()]
    elif name == "aerial":
        turn = A.Rotate((-45, 45), border_mode=cv2.BORDER_REFLECT_101, p=1)
        steps = [A.SmallestMaxSize(640), turn, crop, A.D4(), A.RandomBrightnessContrast(), A.RandomGamma()]
    elif name == "heavy":
        steps = [A.HorizontalFlip(), A.Affine((0.5, 1.5), shift, rotate=(-15, 15), p=1, **padded)]
        steps += [A.PadIfNeeded(SIDE, SIDE, **padded), crop, A.GaussNoise(p=0.2), A.Perspective(**padded)]
        steps += [
            A.OneOf([A.CLAHE(), A.RandomBrightnessContrast(), A.RandomGamma()], p=0.9),
            A.OneOf([A.Sharpen(), A.Blur((3, 3)), A.MotionBlur((3, 3))], p=0.9),
            A.OneOf([A.RandomBrightnessContrast(), A.HueSaturationValue()], p=0.9),
        ]
    elif name == "elastic":
        elastic = A.ElasticTransform() if is_x else A.ElasticTransform(120, 6)
        steps = [square, A.OneOf([elastic, A.GridDistortion()], p=0.8), A.CoarseDropout()]
    elif name == "scale and crop":
        steps = [A.RandomScale((-0.5, 1.0), p=1), A.PadIfNeeded(SIDE, SIDE, **padded), crop, A.HorizontalFlip()]
        steps += [A.ColorJitter(p=0.8), A.GaussianBlur((3, 7), p=0.3)]
    elif name == "tutorial":
        bend = A.OneOf([A.ElasticTransform(), A.GridDistortion(), A.OpticalDistortion((-0.3, 0.3))], p=0.8)
        steps = [A.RandomSizedCrop((128, 400), (SIDE, SIDE)), A.VerticalFlip(), A.RandomRotate90(), bend]
        steps += [A.CLAHE(p=0.8), A.RandomBrightnessContrast(p=0.8), A.RandomGamma(p=0.8)]
    elif name == "lesions":
        steps = [A.LongestMaxSize(768), A.PadIfNeeded(SIDE, SIDE, **padded), A.CropNonEmptyMaskIfExists(SIDE, SIDE)]
        steps += [A.Transpose(), A.Rotate((-20, 20), **padded), A.HueSaturationValue(), A.RGBShift()]
        steps += [A.OneOf([A.MotionBlur(), A.MedianBlur((3, 3)), A.ImageCompression("jpeg", (50, 95))], p=0.3)]
    else:
        steps = [A.RandomResizedCrop((SIDE, SIDE), (0.5, 1)), A.RandomRotate90(), A.VerticalFlip()]
        steps += [A.Affine((0.9, 1.1), shift, rotate=(-20, 20), **padded), A.RandomGamma(), A.GaussNoise((0.02, 0.05))]
    return A.Compose([*steps, A.Normalize(), A.ToTensorV2()], seed=0)


def torchvision_recipe(name):
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    fill = {tv_tensors.Mask: 255, "others": 0}
    if name == "torchvision crop":
        steps = [v2.RandomShortestSize(range(320, 801, 32)), v2.RandomCrop(SIDE, pad_if_needed=True, fill=fill)]
        steps += [v2.RandomHorizontalFlip(), v2.RandomPhotometricDistort()]
    else:
        steps = [v2.RandomResizedCrop(SIDE, (0.3, 1)), v2.RandomHorizontalFlip()]
        steps += [v2.RandomRotation(15, v2.InterpolationMode.BILINEAR, fill=fill), v2.ColorJitter(0.3, 0.3, 0.3)]
    steps += [v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*steps, v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])


def by_albumentations(recipe, image, label):
    result = recipe(image=image, mask=label)
    return result["image"], result["mask"].long()


def by_torchvision(recipe, image, label):
    from torchvision import tv_tensors

    image, label = recipe(tv_tensors.Image(torch.from_numpy(image).permute(2, 0, 1)), tv_tensors.Mask(label))
    return image.as_subclass(torch.Tensor), label.as_subclass(torch.Tensor).long()


@functools.cache
def contenders(root, files, name):
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    images, labels = root / "images/validation", root / "annotations/validation"
    source = ss.sources.ade20k(root, "validation").take(files)
    source = source.repeat(max(files // len(source), 1))
    pairs = [(str(images / f"{sample.key}.jpg"), str(labels / f"{sample.key}.png")) for sample in source]
    if name in OF_TORCHVISION:
        recipe, run, translated = torchvision_recipe(name), by_torchvision, ss.interop.from_torchvision
    else:
        recipe, run, translated = albumentations_recipe(name), by_albumentations, ss.interop.from_albumentations

    def theirs():
        for start in range(0, len(pairs), BATCH):
            read = [
                (cv2.imread(image, cv2.IMREAD_COLOR_RGB), cv2.imread(label, cv2.IMREAD_UNCHANGED))
                for image, label in pairs[start : start + BATCH]
            ]
            torch.utils.data.default_collate([run(recipe, *pair) for pair in read])
        return len(pairs)

    loader = source.decode().apply(translated(recipe, native=True)).batch(BATCH).loader(workers=0)
    return theirs, lambda: drain(loader)


def one_round(root, files, name):
    """Milliseconds a sample: the library's, and the translation's."""
    times = []
    for run in contenders(root, files, name):
        start = time.process_time()
        samples = run()
        times.append((time.process_time() - start) * 1e3 / samples)
    return times


def look_first_in(folder):
    sys.path[:0] = [folder] if folder else []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ade20k", type=Path)
    parser.add_argument("--albumentationsx", help="the folder that it was installed into, with pip's --target")
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--files", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(machine())
    folders = {"albumentations": None} | (
        {"AlbumentationsX": arguments.albumentationsx} if arguments.albumentationsx else {}
    )
    spawn, gains = multiprocessing.get_context("spawn"), {}
    pools = {peer: ProcessPoolExecutor(1, spawn, look_first_in, (folder,)) for peer, folder in folders.items()}
    for name in arguments.only:
        peers = {"torchvision": pools["albumentations"]} if name in OF_TORCHVISION else pools
        rounds = [
            {
                peer: pool.submit(one_round, arguments.ade20k, arguments.files, name).result()
                for peer, pool in peers.items()
            }
            for _ in range(arguments.rounds + 1)
        ][1:]
        print(name)
        results = []
        for peer in peers:
            theirs, ours = zip(*(times[peer] for times in rounds), strict=True)
            medians = statistics.median(theirs), statistics.median(ours)
            print(f"  {peer:16}{medians[0]:6.2f} ms a sample, translated {medians[1]:5.2f}: {ratio(theirs, ours)}")
            results.append((medians[0], statistics.median(a / b for a, b in zip(theirs, ours, strict=True))))
        gains[name] = min(results)[1]
    for title, names in (("the first four", TARGETS), ("all", arguments.only)):
        if set(names) <= set(gains):
            own = [gains[name] for name in names]
            mean = statistics.geometric_mean(own)
            print(f"{title}, against the faster: geometric mean {mean:.2f}×, least {min(own):.2f}×")
    for pool in pools.values():
        pool.shutdown()


if __name__ == "__main__":
    main()
