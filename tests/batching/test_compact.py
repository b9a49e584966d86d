"""A batch that is made for another machine is smaller on its way, and the same on arrival."""

import pickle

import numpy as np
import torch
from chains import build, colors, geometric, sides, warps
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise

import streamseg as ss
from streamseg._batching.collate import Batching


def collated(samples, **options):
    return Batching(len(samples), stride=2, **options).collate(samples, [False] * len(samples), np.empty)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(sides, sides), min_size=1, max_size=2),
    st.lists(geometric | warps | colors, max_size=4),
    st.lists(geometric, max_size=2),
    st.sampled_from([None, torch.float16]),
    st.booleans(),
)
def test_it_arrives_with_the_same_bytes(shapes, before, after, dtype, channels_last):
    source = ss.sources.samples([ss.Sample(image=noise(*one, 3), semantic=noise(*one, high=5)) for one in shapes])
    samples = list(build(build(source, before).normalize(), after))
    local = collated(samples, dtype=dtype, channels_last=channels_last)
    arrived = pickle.loads(pickle.dumps(collated(samples, dtype=dtype, channels_last=channels_last, is_sent=True)))
    for own, its in zip(*((*batch.images.decompose(), batch.semantic) for batch in (local, arrived)), strict=True):
        assert (own.dtype, own.stride(), own.numpy().tobytes()) == (its.dtype, its.stride(), its.numpy().tobytes())


def test_a_pixel_takes_little_over_four_bytes_on_its_way():
    source = ss.sources.samples([ss.Sample(image=noise(50, 50, 3), semantic=noise(50, 50, high=5))])
    samples = list(source.resize(height=200, width=200).normalize())
    assert len(pickle.dumps(collated(samples, is_sent=True))) < 4.3 * 200 * 200
