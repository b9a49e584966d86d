"""Pointcept's pipelines for Point Transformer V3. Colours come out from 0 to 1."""

import math
from collections.abc import Callable
from functools import partial

from streamseg._arguments import flag, probability
from streamseg._decoders.room import RGB
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

_CELL = 0.02
_TILT = (-math.pi / 64, math.pi / 64)
_View = Callable[[Pipe[Sample]], Pipe[Sample]]


def scannet_train(pipe: Pipe[Sample], *, mix: float = 0.8) -> Pipe[Sample]:
    """Centre, thin, turn, scale, flip, jitter, bend, recolour, sample at 2 cm, and crop to 102,400 points.

    As in Pointcept, normals turn with the room but do not follow the bend.

    Args:
        mix: The probability that a second room is added, as in Mix3D. Pointcept joins the rooms within a batch, so a
            batch of 6 here is about as large as one of 12 there.
    """

    def bent(room: Pipe[Sample]) -> Pipe[Sample]:
        room = room.random_elastic_points(0.2, 0.4, turn_normals=False)
        return room.random_elastic_points(0.8, 1.6, turn_normals=False)

    pipe = _moved(pipe).maybe(bent, 0.95).random_point_colors().random_grid_sample_points(_CELL)
    return _mixed(_finished(pipe.random_sphere_crop(102400)), mix)


def s3dis_train(pipe: Pipe[Sample], *, mix: float = 0.8) -> Pipe[Sample]:
    """As `scannet_train` without the bend. It crops to 60% of the points, and then again to 204,800."""
    pipe = _moved(pipe).random_point_colors().random_grid_sample_points(_CELL)
    return _mixed(_finished(pipe.random_sphere_crop(share=0.6).random_sphere_crop(204800)), mix)


def scannet_test(pipe: Pipe[Sample], *, vote: bool = False, augment: bool = False) -> Pipe[Sample]:
    """Centre, and keep the first point in each cell of 2 cm. `restore_points` gives predictions to all points.

    Args:
        vote: Make `grid_views` instead, so that the model sees every point. Use `batch(1)`, and sum the views' scores.
        augment: Do either for 13 views: four quarter turns at the scales 1, 0.95 and 1.05, and x and y negated.
    """
    views = [partial(_turned, turns * math.pi / 2, scale) for scale in (1, 0.95, 1.05) for turns in range(4)]
    return _for_testing(pipe, vote, [*views, partial(_turned, math.pi, 1)] if flag("augment", augment) else [])


def s3dis_test(pipe: Pipe[Sample], *, vote: bool = False, augment: bool = False) -> Pipe[Sample]:
    """As `scannet_test`. `augment` makes 10 views: five scales from 0.9 to 1.1, then the same with x and y negated."""
    views = [partial(_turned, radians, scale) for radians in (0, math.pi) for scale in (0.9, 0.95, 1, 1.05, 1.1)]
    return _for_testing(pipe, vote, [*views] if flag("augment", augment) else [])


def _moved(pipe: Pipe[Sample]) -> Pipe[Sample]:
    return (
        pipe.decode()
        .center_points()
        .maybe(lambda room: room.drop_points(0.2), 0.2)
        .maybe(lambda room: room.random_rotate_points((-math.pi, math.pi)))
        .maybe(lambda room: room.random_rotate_points(_TILT, axis="x", about="middle"))
        .maybe(lambda room: room.random_rotate_points(_TILT, axis="y", about="middle"))
        .random_scale_points((0.9, 1.1))
        .random_flip_points(axis="x")
        .random_flip_points(axis="y")
        .random_jitter_points(0.005, clip=0.02)
    )


def _finished(pipe: Pipe[Sample]) -> Pipe[Sample]:
    return pipe.normalize_columns(RGB, std=255).center_points(z=None)


def _mixed(pipe: Pipe[Sample], p: float) -> Pipe[Sample]:
    return pipe.mix3d(p) if probability("mix", p) else pipe


def _turned(radians: float, scale: float, view: Pipe[Sample]) -> Pipe[Sample]:
    return view.rotate_points(radians).scale_points(scale)


def _for_testing(pipe: Pipe[Sample], vote: bool, views: list[_View]) -> Pipe[Sample]:
    # This adjustment changes nothing, but refuses colours on another scale, as training does.
    pipe = pipe.decode().center_points().adjust_point_colors().normalize_columns(RGB, std=255)
    pipe = pipe.views(*views) if views else pipe
    return (pipe.grid_views(_CELL) if flag("vote", vote) else pipe.grid_sample_points(_CELL)).center_points(z=None)
