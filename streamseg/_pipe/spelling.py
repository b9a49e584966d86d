"""What a user probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches

from streamseg._structures.sample import Sample

_ELSEWHERE = {
    "apply_transform": "map(fn)",
    "collate_fn": "map(fn) after batch",
    "cycle": "repeat()",
    "flat_map": "through(fn)",
    "flatmap": "through(fn)",
    "header": "take(n)",
    "hflip": "flip()",
    "horizontal_flip": "flip()",
    "limit": "take(n)",
    "prefetch": "loader(prefetch=...)",
    "random_horizontal_flip": "random_flip()",
    "random_rotation": "random_rotate(degrees)",
    "random_vertical_flip": 'random_flip(direction="vertical")',
    "set_epoch": "at_epoch(epoch), or set_epoch on its loader()",
    "sharding_filter": "shard()",
    "state_dict": "state_dict on its loader()",
    "load_state_dict": "load_state_dict on its loader()",
    "to_tensor": "batch(size), which makes tensors",
    "transform": "map(fn)",
    "vertical_flip": 'flip("vertical")',
    "vflip": 'flip("vertical")',
}
"""Other loaders' names."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message, or nothing. Letter case and underscores do not count, so RandomCrop finds random_crop."""
    plain = {name.replace("_", ""): name for name in known if not name.startswith("_")}
    close = get_close_matches(word.lower().replace("_", ""), plain, 1, 0.7)
    return f"; did you mean {plain[close[0]]}?" if close else ""


def unknown_method(name: str, known: Iterable[str]) -> AttributeError:
    plain = {theirs.replace("_", ""): ours for theirs, ours in _ELSEWHERE.items()}
    ours = plain.get(name.lower().replace("_", ""))
    if ours is None and hasattr(Sample, name):
        ours = f"map(lambda sample: ...) to reach each sample's {name}"
    advice = f"; use {ours}" if ours else did_you_mean(name, known) or "; add your own with @ss.functional_pipe"
    return AttributeError(f"a pipe has no method {name!r}{advice}", name=name)  # so that Python adds no second guess
