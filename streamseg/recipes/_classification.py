"""timm's pipelines for ImageNet."""

from streamseg._arguments import integer, number, probability
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._shared import normalized

_MEAN_COLOR = 124, 116, 104


def imagenet_train(
    pipe: Pipe[Sample],
    *,
    size: int = 224,
    magnitude: float = 9,
    mixup: float = 0.8,
    cutmix: float = 1.0,
    erase: float = 0.25,
    normalize: bool = True,
) -> Pipe[Sample]:
    """Crop 8–100% of the area, flip, `timm_augment`, mixup or CutMix, normalise and erase, as DeiT and MAE fine-tune.

    Train on `batch.label_weights`, with `cross_entropy(…, label_smoothing=0.1)`.

    Args:
        magnitude: That of `timm_augment`.
        mixup, cutmix: Their `alpha`, or 0 to leave one out. With both, each sample gets one of the two.
        erase: The probability of a rectangle of noise.
        normalize: With False, images stay 8-bit.
    """
    pipe = pipe.decode().random_resized_crop(height=size, width=size, interpolation="bicubic").random_flip()
    pipe = pipe.timm_augment(magnitude=magnitude, fill=_MEAN_COLOR).accept_padding()
    branches = [lambda branch: branch.mixup(mixup, redraw=False)] * bool(number("mixup", mixup, 0))
    branches += [lambda branch: branch.cutmix(cutmix, redraw=False)] * bool(number("cutmix", cutmix, 0))
    pipe = pipe.one_of(*branches) if branches else pipe
    pipe = normalized(pipe, normalize)
    return pipe.random_erase(area=(0.02, 1 / 3), aspect=(0.3, 1 / 0.3), fill="noise", p=probability("erase", erase))


def imagenet_test(pipe: Pipe[Sample], *, size: int = 224, crop: float = 0.875, normalize: bool = True) -> Pipe[Sample]:
    """Resize the short side to `size` / `crop`, bicubically, cut out the middle and normalise."""
    short = int(integer("size", size, 1) / number("crop", crop, 0.1, 1))
    pipe = pipe.decode().resize(short=short, interpolation="bicubic", size_rule="detr")
    pipe = pipe.center_crop(height=size, width=size)
    return normalized(pipe, normalize)
