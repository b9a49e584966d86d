"""The pipe: a facade whose methods are steps, or functions of its program."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, cast

import numpy as np
import torch

from streamseg._arguments import (
    flag,
    integer,
    integer_interval,
    number,
    numbers,
    option,
    pipe_function,
    probability,
)
from streamseg._batching.collate import Batching
from streamseg._fields.collation import HALF_TYPES
from streamseg._lazy import deferred_imports
from streamseg._listings.listing import Listing
from streamseg._loading.cores import MOST_DEFAULT_WORKERS, default_workers
from streamseg._loading.device import checked_device
from streamseg._loading.loader import Loader
from streamseg._loading.options import ExecutorName, Options, StartMethod
from streamseg._loading.passes import one_pass
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe import custom
from streamseg._pipe.building import derived, then
from streamseg._pipe.datapipe import DataPipe
from streamseg._pipe.methods import Method, Pairing, Query, Splitting, StepMethod
from streamseg._pipe.spelling import unknown_method
from streamseg._pipe.sub_pipes import lowered
from streamseg._plan.order import Listed
from streamseg._steps.custom import (
    During,
    Map,
    Maybe,
    OneOf,
    RandomMap,
    SomeOf,
    Views,
    call_for_value,
    checked_function,
)
from streamseg._steps.partners import Combine
from streamseg._steps.step import Step
from streamseg._structures.batch import Batch
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import Color

if TYPE_CHECKING:
    from streamseg._pipe import ordering, pasting, sampling, splitting, storing, tiling
    from streamseg._steps import (
        blur,
        distortion,
        equalizing,
        erasing,
        intensity,
        mixing,
        noise,
        object_crops,
        padding,
        point_columns,
        point_mixing,
        point_noise,
        point_sampling,
        policies,
        tone_curves,
        turns,
        zoom,
    )
    from streamseg._steps import color_jitter as colors
    from streamseg._steps import point_moves as moves
    from streamseg._steps import point_selection as selection
    from streamseg._steps.area_crop import RandomAreaCrop, RandomResizedCrop
    from streamseg._steps.color import AdjustColors, Normalize, PhotometricDistortion
    from streamseg._steps.crop import CenterCrop, Crop, RandomCrop, RandomSizeCrop
    from streamseg._steps.decode import Decode
    from streamseg._steps.flip import Flip, RandomFlip
    from streamseg._steps.large_scale_jitter import LargeScaleJitter
    from streamseg._steps.patch_masks import RandomBlockMask, RandomPatchMask
    from streamseg._steps.perspective import Perspective, RandomPerspective, Warp
    from streamseg._steps.point_objects import PerturbObjects
    from streamseg._steps.pretext import PatchViews, RotationViews
    from streamseg._steps.resize import BatchRandomResize, RandomResize, RandomShortSide, Resize
    from streamseg._steps.warp import Affine, RandomAffine, RandomRotate, Rotate
    from streamseg._watching import profiling, replaying, showing
else:  # a method imports its own module when it is first looked up
    globals().update(deferred_imports(__name__))

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
F = TypeVar("F", bound=Callable[..., Any])


class Pipe(DataPipe[T_co]):
    """A chain of steps over a source; `streamseg.sources` makes one.

    Each method returns a new pipe and leaves this one usable. Iterating it runs it in the caller's
    thread, one epoch after another; `loader` runs it on workers.
    """

    seed = Method(ordering.seed)
    at_epoch = Method(ordering.at_epoch)
    shuffle = Method(ordering.shuffle)
    group_by_aspect = Method(ordering.group_by_aspect)
    shard = Method(ordering.shard)
    take = Method(ordering.take)
    repeat = Method(ordering.repeat)
    filter = Method(ordering.filter)
    replace_errors = Method(ordering.replace_errors)
    split = Splitting(splitting.split)
    folds = Pairing(splitting.folds)
    weighted = Method(sampling.weighted)
    tiles = Method(tiling.tiles)
    cache = Method(storing.cache)

    decode = StepMethod(Decode)
    resize = StepMethod(Resize)
    random_resize = StepMethod(RandomResize)
    random_short_side = StepMethod(RandomShortSide)
    batch_random_resize = StepMethod(BatchRandomResize)
    crop = StepMethod(Crop)
    center_crop = StepMethod(CenterCrop)
    random_crop = StepMethod(RandomCrop)
    random_size_crop = StepMethod(RandomSizeCrop)
    random_area_crop = StepMethod(RandomAreaCrop)
    random_resized_crop = StepMethod(RandomResizedCrop)
    large_scale_jitter = StepMethod(LargeScaleJitter)
    flip = StepMethod(Flip)
    random_flip = StepMethod(RandomFlip)
    rotate = StepMethod(Rotate)
    random_rotate = StepMethod(RandomRotate)
    affine = StepMethod(Affine)
    random_affine = StepMethod(RandomAffine)
    warp = StepMethod(Warp)
    perspective = StepMethod(Perspective)
    random_perspective = StepMethod(RandomPerspective)
    elastic = StepMethod(distortion.Elastic)
    random_elastic = StepMethod(distortion.RandomElastic)
    grid_distortion = StepMethod(distortion.GridDistortion)
    random_grid_distortion = StepMethod(distortion.RandomGridDistortion)
    quarter_turn = StepMethod(turns.QuarterTurn)
    random_quarter_turn = StepMethod(turns.RandomQuarterTurn)
    random_symmetry = StepMethod(turns.RandomSymmetry)
    transpose = StepMethod(turns.Transpose)
    random_transpose = StepMethod(turns.RandomTranspose)
    pad = StepMethod(padding.Pad)
    random_pad = StepMethod(padding.RandomPad)
    pad_sides = StepMethod(padding.PadSides)
    random_zoom_out = StepMethod(padding.RandomZoomOut)
    random_zoom = StepMethod(zoom.RandomZoom)
    accept_padding = StepMethod(padding.AcceptPadding)
    letterbox = StepMethod(padding.Letterbox)
    crop_objects = StepMethod(object_crops.CropObjects)
    random_iou_crop = StepMethod(object_crops.RandomIouCrop)
    drop_slivers = StepMethod(object_crops.DropSlivers)
    tighten_boxes = StepMethod(object_crops.TightenBoxes)
    adjust_colors = StepMethod(AdjustColors)
    photometric_distortion = StepMethod(PhotometricDistortion)
    enhance_colors = StepMethod(colors.EnhanceColors)
    color_jitter = StepMethod(colors.ColorJitter)
    grayscale = StepMethod(colors.Grayscale)
    random_grayscale = StepMethod(colors.RandomGrayscale)
    gaussian_blur = StepMethod(blur.GaussianBlur)
    random_gaussian_blur = StepMethod(blur.RandomGaussianBlur)
    solarize = StepMethod(colors.Solarize)
    random_solarize = StepMethod(colors.RandomSolarize)
    brightness_contrast = StepMethod(tone_curves.BrightnessContrast)
    random_brightness_contrast = StepMethod(tone_curves.RandomBrightnessContrast)
    gamma = StepMethod(tone_curves.Gamma)
    random_gamma = StepMethod(tone_curves.RandomGamma)
    hsv_shift = StepMethod(tone_curves.HsvShift)
    random_hsv_shift = StepMethod(tone_curves.RandomHsvShift)
    hsv_scale = StepMethod(tone_curves.HsvScale)
    random_hsv_scale = StepMethod(tone_curves.RandomHsvScale)
    channel_shift = StepMethod(tone_curves.ChannelShift)
    random_channel_shift = StepMethod(tone_curves.RandomChannelShift)
    channel_shuffle = StepMethod(tone_curves.ChannelShuffle)
    random_channel_shuffle = StepMethod(tone_curves.RandomChannelShuffle)
    invert = StepMethod(tone_curves.Invert)
    random_invert = StepMethod(tone_curves.RandomInvert)
    posterize = StepMethod(tone_curves.Posterize)
    random_posterize = StepMethod(tone_curves.RandomPosterize)
    autocontrast = StepMethod(equalizing.Autocontrast)
    random_autocontrast = StepMethod(equalizing.RandomAutocontrast)
    equalize = StepMethod(equalizing.Equalize)
    random_equalize = StepMethod(equalizing.RandomEqualize)
    clahe = StepMethod(equalizing.Clahe)
    random_clahe = StepMethod(equalizing.RandomClahe)
    box_blur = StepMethod(blur.BoxBlur)
    random_box_blur = StepMethod(blur.RandomBoxBlur)
    median_blur = StepMethod(blur.MedianBlur)
    random_median_blur = StepMethod(blur.RandomMedianBlur)
    motion_blur = StepMethod(blur.MotionBlur)
    random_motion_blur = StepMethod(blur.RandomMotionBlur)
    sharpen = StepMethod(blur.Sharpen)
    random_sharpen = StepMethod(blur.RandomSharpen)
    sharpness = StepMethod(blur.Sharpness)
    random_sharpness = StepMethod(blur.RandomSharpness)
    gaussian_noise = StepMethod(noise.GaussianNoise)
    random_gaussian_noise = StepMethod(noise.RandomGaussianNoise)
    multiplicative_noise = StepMethod(noise.MultiplicativeNoise)
    random_multiplicative_noise = StepMethod(noise.RandomMultiplicativeNoise)
    jpeg_artifacts = StepMethod(noise.JpegArtifacts)
    random_jpeg_artifacts = StepMethod(noise.RandomJpegArtifacts)
    erase = StepMethod(erasing.Erase)
    random_erase = StepMethod(erasing.RandomErase)
    random_holes = StepMethod(erasing.RandomHoles)
    augment = StepMethod(policies.Augment)
    rand_augment = StepMethod(policies.RandAugment)
    trivial_augment = StepMethod(policies.TrivialAugment)
    timm_augment = StepMethod(policies.TimmAugment)
    mosaic = StepMethod(mixing.Mosaic)
    mixup = StepMethod(mixing.Mixup)
    cutmix = StepMethod(mixing.Cutmix)
    copy_paste = StepMethod(mixing.CopyPaste)
    paste_mirrored = StepMethod(mixing.PasteMirrored)
    normalize = StepMethod(Normalize)
    standardize = StepMethod(intensity.Standardize)
    intensity_window = StepMethod(intensity.IntensityWindow)
    percentile_window = StepMethod(intensity.PercentileWindow)
    random_patch_mask = StepMethod(RandomPatchMask)
    random_block_mask = StepMethod(RandomBlockMask)
    rotation_views = StepMethod(RotationViews)
    patch_views = StepMethod(PatchViews)

    flip_points = StepMethod(moves.FlipPoints)
    random_flip_points = StepMethod(moves.RandomFlipPoints)
    rotate_points = StepMethod(moves.RotatePoints)
    random_rotate_points = StepMethod(moves.RandomRotatePoints)
    scale_points = StepMethod(moves.ScalePoints)
    random_scale_points = StepMethod(moves.RandomScalePoints)
    translate_points = StepMethod(moves.TranslatePoints)
    random_translate_points = StepMethod(moves.RandomTranslatePoints)
    center_points = StepMethod(moves.CenterPoints)
    jitter_points = StepMethod(point_noise.JitterPoints)
    random_jitter_points = StepMethod(point_noise.RandomJitterPoints)
    elastic_points = StepMethod(point_noise.ElasticPoints)
    random_elastic_points = StepMethod(point_noise.RandomElasticPoints)
    adjust_point_colors = StepMethod(point_noise.AdjustPointColors)
    random_point_colors = StepMethod(point_noise.RandomPointColors)
    select_columns = StepMethod(point_columns.SelectColumns)
    rename_columns = StepMethod(point_columns.RenameColumns)
    add_columns = StepMethod(point_columns.AddColumns)
    normalize_columns = StepMethod(point_columns.NormalizeColumns)
    filter_range = StepMethod(selection.FilterRange)
    filter_camera_view = StepMethod(selection.FilterCameraView)
    shuffle_points = StepMethod(selection.ShufflePoints)
    subsample_points = StepMethod(selection.SubsamplePoints)
    drop_points = StepMethod(selection.DropPoints)
    grid_sample_points = StepMethod(point_sampling.GridSamplePoints)
    random_grid_sample_points = StepMethod(point_sampling.RandomGridSamplePoints)
    grid_views = StepMethod(point_sampling.GridViews)
    sphere_crop = StepMethod(point_sampling.SphereCrop)
    random_sphere_crop = StepMethod(point_sampling.RandomSphereCrop)
    mix3d = StepMethod(point_mixing.Mix3d)
    polar_mix = StepMethod(point_mixing.PolarMix)
    perturb_objects = StepMethod(PerturbObjects)
    voxelize = StepMethod(selection.Voxelize)
    paste_objects = Method(pasting.paste_objects)

    show = Query(showing.show)
    show_steps = Query(showing.show_steps)
    replay = Query(replaying.replay)
    profile = Query(profiling.profile)

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[T_co]: ...

    else:  # to mypy, this would make every misspelt method pass

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # so that a property's own error is the one raised
            if method := custom.further_method(self, name):
                return method
            raise unknown_method(name, dir(self))

    def __dir__(self) -> list[str]:
        return [*object.__dir__(self), *custom.further_names()]

    def __len__(self) -> int:
        """This rank's steps in an epoch. An endless pipe or a stream raises TypeError."""
        return self._program.length()

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: SupportsIndex) -> T_co:
        """What step `index` of epoch 0, or of the pinned epoch, yields."""
        program, step = self._program, operator.index(index)
        count = program.schedule(program.place()).count()
        step += count if step < 0 and count else 0
        if step < 0 or (count is not None and step >= count):
            raise IndexError(f"index {index} is out of range for a pipe of {count or 'endless'} steps")
        return cast(T_co, next(one_pass(program, first=step)))

    def __repr__(self) -> str:
        return "\n  .".join(self._program.calls)

    __str__ = __repr__

    @property
    def num_classes(self) -> int | None:
        """The source's, if it knows."""
        return self._program.classes.number

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """By class id."""
        return self._program.classes.names

    @property
    def palette(self) -> tuple[Color, ...] | None:
        """Each class's (red, green, blue), by class id."""
        return self._program.classes.palette

    @property
    def category_ids(self) -> tuple[int | str, ...] | None:
        """The files' own id for each class, where the source has renumbered them."""
        return self._program.classes.category_ids

    @property
    def ignore_index(self) -> int:
        """The source's label value for padding and for pixels without a class."""
        return self._program.classes.ignore_index

    def map(self, fn: Callable[[T_co], U]) -> "Pipe[U]":
        """Yield `fn(sample)`, or `fn(batch)` after `batch`. It runs in the workers. To draw, use `random_map`."""
        return cast("Pipe[U]", self._then(Map(self._checked("map", fn, 1))))

    def random_map(self, fn: Callable[[T_co, np.random.Generator], U]) -> "Pipe[U]":
        """Like `map`, with `fn(sample, rng)`. The generator depends only on the seed, the epoch and the sample."""
        return cast("Pipe[U]", self._then(RandomMap(self._checked("random_map", fn, 2))))

    def through(self, fn: Callable[..., Iterable[U]], *, rng: bool = False) -> "Pipe[U]":
        """Yield what `fn(items)` yields: several items for one, one for several, or with state from item to item.

        `fn` is called once for each pass, with an iterator over this rank's samples, or over its batches
        after `batch`. It runs in order, in one thread, so the pipe becomes a stream that cannot resume.
        The steps before and after it run in the workers.

        Args:
            rng: Call `fn(items, rng)`. The generator depends only on the seed, the epoch and the rank.
        """
        checked_function("through", fn, 1 + flag("rng", rng))
        return Pipe(custom.through(self._program, fn, rng))

    def views(self, *views: Callable[[Self], Any]) -> Self:
        """Make several versions of each sample, which is read once.

        Each of `views` is a function from a pipe to a pipe, such as `lambda view: view.flip()`. Each view
        has its own draws, labels and geometry. Later steps apply to every view, but `map` gets the
        whole sample. A second call multiplies the views, and its own vary fastest.
        """
        if not views:
            raise ValueError("views takes one function for each view, such as lambda view: view.flip()")
        return self._then(Views(tuple(lowered(self, "views", view) for view in views)))

    def one_of(self, *branches: Callable[[Self], Any], weights: Sequence[float] | None = None) -> Self:
        """Send each sample through one of `branches`, which are functions from a pipe to a pipe.

        `lambda branch: branch` leaves it as it is. `weights` are the odds; by default they are equal.
        """
        odds = (1.0,) * len(branches) if weights is None else numbers("weights", weights)
        if len(odds) != len(branches) or sum(number("weights", weight, 0) for weight in odds) == 0:
            raise ValueError("one_of takes at least one function, and one weight for each, not all 0")
        return self._then(OneOf(tuple(lowered(self, "one_of", branch) for branch in branches), odds))

    def some_of(
        self, *branches: Callable[[Self], Any], n: int | tuple[int, int], replace: bool = False, shuffle: bool = False
    ) -> Self:
        """Send each sample through `n` of `branches`, which are functions from a pipe to a pipe, all equally likely.

        Args:
            n: A number, or (lowest, highest) with both ends included.
            replace: Let a branch be chosen again. It draws afresh each time.
            shuffle: Run them in a random order, and not in the order given.
        """
        counts = integer_interval("n", n, 0)
        if not branches or (not flag("replace", replace) and counts[1] > len(branches)):
            raise ValueError(f"some_of takes at least one function, and n={n} of them unless replace=True")
        chains = tuple(lowered(self, "some_of", branch) for branch in branches)
        return self._then(SomeOf(chains, counts, replace, flag("shuffle", shuffle)))

    def maybe(self, fn: Callable[[Self], Any], p: float = 0.5) -> Self:
        """With probability `p`, send a sample through `fn`, a function from a pipe to a pipe."""
        return self._then(Maybe((lowered(self, "maybe", fn),), probability("p", p)))

    def during(self, fn: Callable[[Self], Any], *, first: int = 0, last: int | None = None) -> Self:
        """Send samples through `fn`, a function from a pipe to a pipe, only in the epochs from `first` to `last`.

        Epochs count from 0, and both ends are included. Those of an endless pipe are the rounds of its `repeat`.
        """
        first = integer("first", first, 0)
        last = None if last is None else integer("last", last, first)
        return self._then(During((lowered(self, "during", fn),), first, last))

    def combine(
        self, fn: Callable[[T_co, list[T_co], np.random.Generator], U], *, partners: int = 1, p: float = 1.0
    ) -> "Pipe[U]":
        """With probability `p`, yield `fn(sample, partners, rng)`, where `partners` is a list of so many other samples.

        They have been through the steps above, with draws of their own. The pipe keeps its length, shards and resumes.
        """
        step = Combine(checked_function("combine", fn, 3), integer("partners", partners, 1), p)
        return cast("Pipe[U]", self._then(step))

    def apply(self, fn: Callable[[Self], U]) -> U:
        """Return `fn(self)`, so that a recipe or a sub-pipe of your own can stand in a chain."""
        return cast(U, call_for_value(pipe_function("apply", fn), self))

    def batch(
        self,
        size: int,
        *,
        stride: int = 1,
        drop_last: bool = False,
        height: int | None = None,
        width: int | None = None,
        dtype: torch.dtype | None = None,
        channels_last: bool = False,
        normalize_on_device: bool = False,
        num_classes: int | None = None,
    ) -> "Pipe[Batch]":
        """Group samples into a `Batch`, padded right and bottom to the largest: images with 0, labels as ignored.

        Args:
            size: Samples on each rank.
            stride: Round the height and the width up to a multiple of this.
            drop_last: Leave out the last step if it is not full on every rank.
            height, width: A fixed canvas for every batch, as `torch.compile` likes. A larger sample is an error.
            dtype: float32, float16 or bfloat16 images. By default they keep their type: uint8 without `normalize`.
            channels_last: Lay images out as `torch.channels_last`. Their shape stays (B, C, H, W).
            normalize_on_device: Keep 8-bit images as uint8, a quarter of the bytes, until `batch.images` is
                first read, and finish `normalize` wherever the batch then is. The values are the same.
            num_classes: The width of `label_weights`. By default it is the source's number of classes.
        """
        if self._program.batching is not None:
            raise ValueError("the pipe is batched already")
        batching = Batching(
            integer("size", size, 1),
            integer("stride", stride, 1),
            flag("drop_last", drop_last),
            option("dtype", dtype, (None, torch.float32, *HALF_TYPES)),
            flag("channels_last", channels_last),
            flag("normalize_on_device", normalize_on_device),
            None if height is None else integer("height", height, 1),
            None if width is None else integer("width", width, 1),
            None if num_classes is None else integer("num_classes", num_classes, 1),
        )
        if (height is None) != (width is None) or (height or 0) % stride or (width or 0) % stride:
            raise ValueError(f"a fixed canvas takes both height and width, as multiples of stride={stride}")
        changed = [f"{name}={v}" for name, v in vars(batching).items() if v != getattr(Batching(size), name)]
        combines = any(task.partners for task in self._program.tasks())
        batching = dataclasses.replace(batching, num_classes=num_classes or self.num_classes, combines=combines)
        return Pipe(derived(self._program, f"batch({', '.join([str(size), *changed])})", batching=batching))

    def loader(
        self,
        workers: int | None = None,
        *,
        executor: ExecutorName = "threads",
        device: torch.device | str | int | None = None,
        prefetch: int = 2,
        start_method: StartMethod | None = None,
        timeout: float | None = None,
    ) -> Loader[T_co]:
        """A `Loader` at epoch 0. These options change speed and device, never content.

        Args:
            workers: 0 runs in the caller's thread. The default is this rank's share of the cores, at most 8,
                and 8 for Ray.
            executor: "processes" is for maps that spend their time in Python. "ray" uses the Ray cluster that the
                program is connected to.
            device: Where every tensor goes. For CUDA, copies are pinned and overlap the training step.
            prefetch: Steps that each worker may be ahead.
            start_method: For processes. The default is `multiprocessing`'s.
            timeout: Seconds to wait for a batch. Past them, a TimeoutError names the sample that is stuck.
        """
        if workers is None:
            workers = MOST_DEFAULT_WORKERS if executor == "ray" else default_workers()
        target = None if device is None else checked_device(device)
        return Loader(self._program, Options(workers, executor, target, prefetch, start_method, timeout))

    def to_node(self, workers: int | None = None, **options: Any) -> Any:
        """This pipe as a `torchdata.nodes.BaseNode`, with `loader`'s arguments. `sources.stream` is the way back."""
        return iter(self.loader(workers, **options))

    def _then(self, step: Step) -> Self:
        return type(self)(then(self._program, step))

    def _checked(self, method: str, fn: F, count: int) -> F:
        """Another library's transform would fail on a Sample, or pass it on unchanged."""
        program, library = self._program, type(fn).__module__.partition(".")[0]
        gets_samples = not program.is_stream and program.batching is None and not program.chain.has_user_code
        if gets_samples and library in ("albumentations", "torchvision"):
            raise TypeError(f"{library} does not know ss.Sample; write .apply(ss.interop.from_{library}(transform))")
        return checked_function(method, fn, count)


def listed_pipe(listing: Listing, call: str, classes: Classes | None = None, is_decoded: bool = False) -> Pipe[Sample]:
    source = Planned(listing, Listed(len(listing)))
    return Pipe(
        Program(source, (f"{call}  # {len(listing)} samples",), classes or Classes(), may_have_pixels=is_decoded)
    )
