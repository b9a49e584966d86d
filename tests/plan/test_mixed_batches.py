"""Steps with a fixed share from each of several pipes."""

import itertools
from collections import Counter

import numpy as np
import pytest
from support import augmented, contents, numbered

import streamseg as ss


def test_labelled_and_unlabelled_batches_resume_on_other_ranks(shapes, shapes_folder):
    unlabelled = ss.sources.images(shapes_folder / "images").decode().resize(height=32, width=32)
    views = unlabelled.views(lambda view: view, lambda view: view.photometric_distortion())
    pipe = ss.mix_batches({"labelled": augmented(shapes.take(3)).batch(1), "unlabelled": views.batch(3)})
    assert len(pipe) == 8

    def summary(steps):
        return [(contents([s["labelled"]]), s["unlabelled"].keys, len(s["unlabelled"].views)) for s in steps]

    whole = summary(pipe.loader(0))
    assert {(len(keys), views) for _, keys, views in whole} == {(3, 2)}
    assert len({key for _, keys, _ in whole for key in keys}) == 23
    assert sorted(Counter(own[0][0][0] for own, _, _ in whole).values()) == [2, 3, 3]
    assert len({own[0][1] for own, _, _ in whole}) == 8  # each round has its own draws
    with pipe.loader(2, executor="processes") as old:
        seen, state = summary(itertools.islice(old, 4)), old.state_dict()
    ranks = [pipe.shard(rank, 2).loader(1) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(state)
    assert seen + summary(itertools.chain(*zip(*ranks, strict=True))) == whole


def test_a_merged_batch_has_its_shares_in_order_on_every_rank():
    pipe = ss.mix_batches([numbered(5).batch(1), numbered(50).batch(3)], num_batches=7, merge=True)
    for rank in range(3):
        assert [[key[0] for key in batch.keys] for batch in pipe.shard(rank, 3)] == [list("0111")] * 2


def test_endless_pipes_give_endless_tuples():
    pipe = ss.mix_batches([numbered(2).repeat().batch(1), numbered(4).repeat().batch(2)])
    assert [(len(one), len(other)) for one, other in itertools.islice(pipe, 9)] == [(1, 2)] * 9


def test_a_stand_in_comes_from_the_bad_samples_own_pipe():
    def bad(sample):
        if sample.key == "0":
            raise ss.DataError("0", "it is bad")
        return sample

    pipe = ss.mix_batches([numbered(3).map(bad).batch(1), numbered(90).batch(9)]).replace_errors(1)
    with pytest.warns(ss.DataWarning):
        assert {key for one, _ in pipe for key in one.keys} == {"0/1", "0/2"}


def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(ValueError, match="must end in batch"):
        ss.mix_batches([numbered(2), numbered(2).batch(1)])
    with pytest.raises(ValueError, match="same options"):
        ss.mix_batches([numbered(2).batch(1, stride=8), numbered(2).batch(1)], merge=True)


def test_show_draws_the_batches_of_each_pipe():
    def plain(*color):
        return ss.sources.samples([ss.Sample("a", image=np.full((8, 8, 3), color, np.uint8))]).batch(1)

    red, blue = plain(255, 0, 0), plain(0, 0, 255)
    for pipes in ([red, blue], {"red": red, "blue": blue}):
        colors = {color for _, color in ss.mix_batches(pipes).show(2, size=32).getcolors(1 << 16)}
        assert colors >= {(255, 0, 0), (0, 0, 255)}
