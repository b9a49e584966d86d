"""mmsegmentation 1.x's configs for three data sets, and a way to give its steps the numbers that ours drew."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from streamseg._steps.draws import Draws

LOAD, LABELS, PACK = ({"type": name} for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs"))
RATIOS = [0.5, 0.75, 1.0, 1.25, 1.5, 1.75]
_SETS = {
    "ade20k": ("ADE20KDataset", "data/ade/ADEChallengeData2016", 512, (512, 512)),
    "cityscapes": ("CityscapesDataset", "data/cityscapes/", 1024, (512, 1024)),
    "pascal_voc12": ("PascalVOCDataset", "data/VOCdevkit/VOC2012", 512, (512, 512)),
}


def config_1(name, purpose):
    """`purpose` is "train", "test" or "tta"."""
    kind, root, short, crop = _SETS[name]
    split, word = ("train", "training") if purpose == "train" else ("val", "validation")
    images, labels = {
        "ade20k": (f"images/{word}", f"annotations/{word}"),
        "cityscapes": (f"leftImg8bit/{split}", f"gtFine/{split}"),
        "pascal_voc12": ("JPEGImages", "SegmentationClass"),
    }[name]
    load_labels = LABELS | ({"reduce_zero_label": True} if name == "ade20k" else {})
    bounds = {"scale": (2048, short), "keep_ratio": True}
    resizes = [{"type": "Resize", "scale_factor": ratio, "keep_ratio": True} for ratio in RATIOS]
    flips = [{"type": "RandomFlip", "prob": p, "direction": "horizontal"} for p in (0.0, 1.0)]
    steps = {
        "train": [
            load_labels,
            {"type": "RandomResize", "ratio_range": (0.5, 2.0), **bounds},
            {"type": "RandomCrop", "crop_size": crop, "cat_max_ratio": 0.75},
            {"type": "RandomFlip", "prob": 0.5},
            {"type": "PhotoMetricDistortion"},
            PACK,
        ],
        "test": [{"type": "Resize", **bounds}, load_labels, PACK],
        "tta": [{"type": "TestTimeAug", "transforms": [resizes, flips, [LABELS], [PACK]]}],
    }[purpose]
    names = {"ann_file": f"ImageSets/Segmentation/{split}.txt"} if name == "pascal_voc12" else {}
    folders = {"img_path": images, "seg_map_path": labels}
    return {"type": kind, "data_root": root, "data_prefix": folders, "pipeline": [LOAD, *steps], **names}


class Replay:
    """Records our steps' draws as fractions of their ranges, and deals them to mmsegmentation's steps.

    Those apply their own ranges and rules, so a wrongly translated argument gives another result.
    """

    def __init__(self, monkeypatch, transforms):
        self.drawn = defaultdict(list)

        def recording(draw):
            def recorded(draws, *arguments):
                word = (draws._words or draws._refilled())[-1]
                self.drawn[draws.name.rpartition("\0")[2].rstrip("0123456789")].append((word >> 11) / 2**53)
                return draw(draws, *arguments)

            return recorded

        for name in ("uniform", "integer", "chance"):
            monkeypatch.setattr(Draws, name, recording(getattr(Draws, name)))
        monkeypatch.setattr(np.random, "random_sample", lambda: self.drawn["random_resize"][-1])
        monkeypatch.setattr(np.random, "randint", lambda low, high: self._integer("random_crop", low, high))
        monkeypatch.setattr(np.random, "rand", lambda: self.drawn["random_flip"][0])
        monkeypatch.setattr(transforms, "random", SimpleNamespace(randint=self._color_integer, uniform=self._uniform))

    def ours(self, pipe, index):
        self.drawn.clear()
        result = pipe[index]
        if drawn := self.drawn["photometric_distortion"]:
            # A fraction below a half means yes to us, and their coin says yes with 1.
            brightness, contrast, saturation, hue = ([0.9, drawn.pop(0)] if drawn.pop(0) < 0.5 else [0] for _ in "bcsh")
            rest = [0, *saturation, *hue, *contrast] if drawn[0] < 0.5 else [0.9, *contrast, *saturation, *hue]
            self.drawn["colors"] = brightness + rest
        return result

    def _integer(self, step, low, high):
        return low + int((self.drawn[step].pop(0) if self.drawn[step] else 0) * (high - low))

    def _color_integer(self, low, high=None):
        return self._integer("colors", *((0, low) if high is None else (low, high)))

    def _uniform(self, low, high):
        return low + (high - low) * self.drawn["colors"].pop(0)
