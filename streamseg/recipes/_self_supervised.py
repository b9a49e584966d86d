"""MMSelfSup's pipelines, and those of DINO, DINOv2 and MAE. With `normalize=False` their images stay 8-bit."""

from functools import partial

from streamseg._arguments import integer
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.recipes._shared import normalized

# The dVAE tokenizer takes 0.1 + 0.8 × value / 255.
_TOKENIZER_MEAN, _TOKENIZER_STD = -31.875, 318.75


def simclr(pipe: Pipe[Sample], *, size: int = 224, normalize: bool = True) -> Pipe[Sample]:
    """Two views: crop 8–100% of the area, flip, strong jitter, grey, blur."""

    def view(pipe: Pipe[Sample]) -> Pipe[Sample]:
        cropped = pipe.random_resized_crop(height=size, width=size).random_flip()
        return cropped.color_jitter(0.8, 0.8, 0.8, 0.2, p=0.8).random_grayscale(0.2).random_gaussian_blur(0.5)

    return normalized(pipe.decode().views(view, view), normalize)


def moco_v2(pipe: Pipe[Sample], *, size: int = 224, normalize: bool = True) -> Pipe[Sample]:
    """Two views: crop 20–100% of the area, jitter, grey, blur, flip."""

    def view(pipe: Pipe[Sample]) -> Pipe[Sample]:
        cropped = pipe.random_resized_crop(height=size, width=size, area=(0.2, 1))
        colored = cropped.color_jitter(0.4, 0.4, 0.4, 0.1, p=0.8).random_grayscale(0.2)
        return colored.random_gaussian_blur(0.5).random_flip()

    return normalized(pipe.decode().views(view, view), normalize)


def byol(pipe: Pipe[Sample], *, size: int = 224, normalize: bool = True) -> Pipe[Sample]:
    """Two bicubic views. The first is always blurred; the second seldom, and is sometimes solarized."""
    view = partial(_byol_view, size=size, area=(0.08, 1))
    return normalized(pipe.decode().views(partial(view, blur=1), partial(view, blur=0.1, solarize=0.2)), normalize)


def dino(
    pipe: Pipe[Sample],
    *,
    size: int = 224,
    area: tuple[float, float] = (0.4, 1.0),
    local_views: int = 8,
    local_size: int = 96,
    local_area: tuple[float, float] = (0.05, 0.4),
    normalize: bool = True,
) -> Pipe[Sample]:
    """Multi-crop: two global views as in `byol`, then `local_views` small ones."""
    wide, local = partial(_byol_view, size=size, area=area), partial(_byol_view, size=local_size, area=local_area)
    views = [partial(wide, blur=1), partial(wide, blur=0.1, solarize=0.2)]
    views += [partial(local, blur=0.5)] * integer("local_views", local_views, 0)
    return normalized(pipe.decode().views(*views), normalize)


def dinov2(
    pipe: Pipe[Sample],
    *,
    size: int = 224,
    local_views: int = 8,
    local_size: int = 96,
    patch_size: int = 16,
    normalize: bool = True,
) -> Pipe[Sample]:
    """Two global views and `local_views` small ones. Half of the global ones hide 10–50% in their `patch_mask`.

    Blurs are as likely as the reference's code makes them: never in the first view, 0.9 in the second and 0.5 in the
    small ones. For ViT-L/14, give `patch_size=14, local_size=98`.
    """
    cells = _exact_ratio("size", size, "patch_size", patch_size)
    hidden = max(cells**2 // 10, 1), cells**2 // 2

    def wide(view: Pipe[Sample], blur: float, solarize: float) -> Pipe[Sample]:
        view = _byol_view(view, size, (0.32, 1), blur, solarize, blur_sizes=(9,))
        return view.random_block_mask(rows=cells, columns=cells, count=hidden, min_block=4, p=0.5)

    views = [partial(wide, blur=0, solarize=0), partial(wide, blur=0.9, solarize=0.2)]
    local = partial(_byol_view, size=local_size, area=(0.05, 0.32), blur=0.5, blur_sizes=(9,))
    return normalized(pipe.decode().views(*views, *[local] * integer("local_views", local_views, 0)), normalize)


def mae(pipe: Pipe[Sample], *, size: int = 224, normalize: bool = True) -> Pipe[Sample]:
    """Crop 20–100% of the area, bicubically, and flip. MAE's model draws its own mask."""
    cropped = pipe.decode().random_resized_crop(height=size, width=size, area=(0.2, 1), interpolation="bicubic")
    return normalized(cropped.random_flip(), normalize)


def simmim(
    pipe: Pipe[Sample],
    *,
    size: int = 192,
    mask_patch_size: int = 32,
    model_patch_size: int = 4,
    ratio: float = 0.6,
    normalize: bool = True,
) -> Pipe[Sample]:
    """Crop 67–100% of the area and flip. `patch_mask` hides `ratio` of the mask's patches, on the model's grid."""
    cells = _exact_ratio("size", size, "mask_patch_size", mask_patch_size)
    repeat = _exact_ratio("mask_patch_size", mask_patch_size, "model_patch_size", model_patch_size)
    cropped = pipe.decode().random_resized_crop(height=size, width=size, area=(0.67, 1)).random_flip()
    return normalized(cropped.random_patch_mask(rows=cells, columns=cells, ratio=ratio, repeat=repeat), normalize)


def beit(pipe: Pipe[Sample], *, jitter: float = 0.4, normalize: bool = True) -> Pipe[Sample]:
    """One crop as two views: 224 × 224 for the model, and 112 × 112 from 0.1 to 0.9 for the dVAE tokenizer.

    `patch_mask` hides 75 of 14 × 14 patches. CAE is `jitter=0`.
    """

    def model_view(view: Pipe[Sample]) -> Pipe[Sample]:
        return normalized(view.resize(height=224, width=224), normalize)

    def tokenizer_view(view: Pipe[Sample]) -> Pipe[Sample]:
        view = view.resize(height=112, width=112, antialias=False)
        return view.normalize(_TOKENIZER_MEAN, _TOKENIZER_STD) if normalize else view

    cropped = pipe.decode().color_jitter(jitter, jitter, jitter).random_flip().random_area_crop()
    return cropped.random_block_mask().views(model_view, tokenizer_view)


def rotation(pipe: Pipe[Sample], *, size: int = 224, normalize: bool = True) -> Pipe[Sample]:
    """Crop 8–100% of the area and flip; then `rotation_views`."""
    cropped = pipe.decode().random_resized_crop(height=size, width=size).random_flip()
    return normalized(cropped.rotation_views(), normalize)


def relative_location(pipe: Pipe[Sample], *, normalize: bool = True) -> Pipe[Sample]:
    """Resize to 292 × 292, crop 255 × 255, often grey; then `patch_views` of 64 × 64."""
    cropped = pipe.decode().resize(height=292, width=292, antialias=False).random_crop(height=255, width=255)
    return normalized(cropped.random_grayscale(0.66, weights=(1, 1, 1)).patch_views(), normalize)


def _byol_view(
    pipe: Pipe[Sample],
    size: int,
    area: tuple[float, float],
    blur: float,
    solarize: float = 0,
    blur_sizes: tuple[int, ...] | None = None,
) -> Pipe[Sample]:
    cropped = pipe.random_resized_crop(height=size, width=size, area=area, interpolation="bicubic").random_flip()
    blurred = cropped.color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8).random_grayscale(0.2)
    blurred = blurred.random_gaussian_blur(blur, sizes=blur_sizes)
    return blurred.random_solarize(solarize) if solarize else blurred


def _exact_ratio(whole_name: str, whole: int, part_name: str, part: int) -> int:
    if integer(whole_name, whole, 1) % integer(part_name, part, 1):
        raise ValueError(f"{whole_name}={whole} must be a multiple of {part_name}={part}")
    return whole // part
