"""Steps that cannot work after certain others, so that they are refused when the pipe is built."""

from collections.abc import Iterable
from typing import NamedTuple

from streamseg._steps.step import Step


class _Rule(NamedTuple):
    """By their kinds, which never change."""

    earlier: str
    later: str
    reason: str


_RULES = (
    _Rule(
        "voxelize",
        """flip_points random_flip_points rotate_points random_rotate_points scale_points random_scale_points
        translate_points random_translate_points filter_range filter_camera_view shuffle_points subsample_points
        perturb_objects paste_objects voxelize""",
        "the voxels are made from the finished cloud",
    ),
    _Rule(
        "normalize",
        """adjust_colors photometric_distortion enhance_colors color_jitter grayscale random_grayscale solarize
        random_solarize""",
        "colour steps work on 8-bit images",
    ),
    _Rule(
        "random_patch_mask random_block_mask",
        """crop center_crop random_crop random_size_crop random_area_crop random_resized_crop large_scale_jitter pad
        rotate random_rotate affine random_affine rotation_views patch_views""",
        "the patch mask's grid must span the image",
    ),
)
_BARS: dict[str, dict[str, str]] = {
    earlier: {later: f"{later} must come before {earlier}, since {rule.reason}" for later in rule.later.split()}
    for rule in _RULES
    for earlier in rule.earlier.split()
}


def check_placement(steps: Iterable[Step], barred: dict[str, str] | None = None) -> dict[str, str]:
    """Raises ValueError for a step in the wrong place. Returns a message for each kind that cannot come next."""
    barred = barred or {}
    for step in steps:
        if step.kind in barred:
            raise ValueError(barred[step.kind])
        if step.is_users or step.calls_user_code:  # it may have undone anything
            barred = {}
        elif step.chains:
            ends = [check_placement(chain.steps, barred) for chain in step.chains]
            barred = {kind: message for end in ends for kind, message in end.items()}
        else:
            barred = barred | _BARS.get(step.kind, {})
    return barred
