"""The pipes of the kill-and-resume test."""

from support import augmented

import streamseg as ss

GLOBAL_BATCH = 6


def make_pipes(folder, world_size):
    """One that ends, and two endless ones of different lengths, as semi-supervised training has."""
    source = ss.sources.segmentation(f"{folder}/images", f"{folder}/labels").shard()
    orders = source.shuffle(), source.take(5).shuffle().repeat(), source.seed(1).shuffle().repeat()
    return [augmented(order).batch(GLOBAL_BATCH // world_size) for order in orders]
