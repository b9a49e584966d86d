"""Users' own methods, generators, DataPipes and geometry, and what they are told when something is wrong."""

import itertools
import pickle
import traceback

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import contents, ids, noise, numbered, one
from torch.utils.data import DataLoader, IterDataPipe, functional_datapipe

import streamseg as ss
from streamseg._pipe import custom


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    monkeypatch.setattr(custom, "_registered", {})
    monkeypatch.setattr(IterDataPipe, "functions", dict(IterDataPipe.functions))


class Echo(IterDataPipe):
    def __init__(self, source, times=2):
        self.source, self.times = source, times

    def __iter__(self):
        for item in self.source:
            yield from [item] * self.times


def twice(items):
    for item in items:
        yield from (item, item)


def with_draw(pipe):
    return pipe.random_map(lambda sample, rng: (sample.key, int(rng.integers(2**62))))


def test_a_function_becomes_a_method_and_can_be_registered_again():
    for count in (1, 2):

        @ss.functional_pipe("first")
        def first(pipe, *, extra=0, count=count):
            """The first few."""
            return pipe.take(count + extra)

        assert ids(numbered(9).first(extra=1)) == list(range(count + 1))
    assert len(first(numbered(9)).batch(2)) == 1
    assert (numbered(1).first.__doc__, "first" in dir(numbered(1))) == ("The first few.", True)
    assert len(numbered(1).views(lambda view: view).first()) == 1


@pytest.mark.parametrize("name", ["shuffle", "random_crop", "show", "zip", "fork", "set_seed", "_x", "a b", "class"])
def test_a_built_in_is_never_shadowed(name):
    with pytest.raises(ValueError, match=r"built-in|Python name"):
        ss.functional_pipe(name)


@pytest.mark.parametrize("form", ["ours", "torch's", "generator"])
def test_our_steps_and_batch_chain_on_after_a_class_or_a_generator(shapes, form):
    def echo(items, times):
        for item in items:
            yield from [item] * times

    (functional_datapipe if form == "torch's" else ss.functional_pipe)("echo")(echo if form == "generator" else Echo)
    pipe = shapes.take(4).shuffle().decode().echo(times=3).random_crop(height=32, width=32).batch(3)
    assert repr(pipe).split("\n  .")[-3] == "echo(times=3)"
    assert pipe.class_names == shapes.class_names
    with pipe.loader(0) as alone, pipe.loader(2) as threads:
        first, second = contents(alone), contents(alone)
        assert [first, second] == [contents(threads), contents(threads)]
    assert first != second
    assert [len(set(keys)) for keys, _ in first] == [1] * 4
    assert contents(pickle.loads(pickle.dumps(pipe))) == first
    with pytest.raises(TypeError, match="tims"):
        shapes.echo(tims=3)


def test_each_copy_has_its_own_draws_whatever_the_ranks():
    pipe = with_draw(numbered(6).shuffle().repeat().through(twice))
    whole = list(itertools.islice(pipe, 12))
    shares = [list(itertools.islice(pipe.shard(rank, 3), 4)) for rank in range(3)]
    assert len({draw for _, draw in whole}) == 12
    assert sorted(itertools.chain(*shares)) == sorted(whole)


def test_state_starts_anew_in_each_pass_and_its_generator_follows_seed_and_epoch():
    def running_sum(samples, rng):
        total = 0
        for sample in samples:
            yield (total := total + int(sample.key)), rng.random()

    pipe = numbered(4).through(running_sum, rng=True)
    first, second = list(pipe), list(pipe)
    assert [total for total, _ in first + second] == [0, 1, 3, 6] * 2
    assert len({draw for _, draw in first + second + list(pipe.seed(1))}) == 12
    assert list(pipe.at_epoch(1).loader(2)) == second


def test_through_refuses_what_a_stream_cannot_keep():
    pipe = numbered(6).through(twice)
    with pytest.raises(TypeError, match="cannot resume"):
        pipe.loader().state_dict()
    with pytest.raises(ValueError, match="same number of steps"):
        list(pipe.shard(0, 2))
    assert [len(list(pipe.take(10).shard(rank, 2))) for rank in (0, 1)] == [5, 5]
    with pytest.raises(RuntimeError, match="other ranks would wait"):
        list(numbered(6).repeat().through(lambda items: itertools.islice(items, 2)).shard(0, 2))
    with pytest.raises(TypeError, match="must yield"):
        list(numbered(1).through(lambda items: None))


@pytest.mark.parametrize("is_stream", [False, True])
def test_through_after_batch_gets_the_very_batches(shapes, is_stream):
    pipe = shapes.shuffle().decode()
    pipe = pipe.filter(bool).random_flip() if is_stream else pipe.batch_random_resize((32, 48))
    batched = pipe.batch(4)
    with batched.through(twice).seed(3).at_epoch(2).loader(2) as loader:
        assert contents(loader)[::2] == contents(batched.seed(3).at_epoch(2))


def test_torchs_own_names_give_pipes_that_follow_the_epoch():
    a, b = numbered(6).shuffle(), numbered(4).seed(5).shuffle()
    for epoch in (0, 3):
        own, other = ids(a.at_epoch(epoch)), ids(b.at_epoch(epoch))
        assert [(int(x.key), int(y.key)) for x, y in a.zip(b).at_epoch(epoch)] == list(zip(own, other, strict=False))
        assert ids(a.mux(b).at_epoch(epoch))[:4] == [own[0], other[0], own[1], other[1]]
    assert [len(batch) for batch in a.concat(b).batch(4)] == [4, 4, 2]
    assert [len(x) + len(y) for x, y in a.batch(3).zip(b.batch(2))] == [5, 5]
    assert [ids(part) for part in numbered(5).demux(2, lambda sample: int(sample.key) % 2)] == [[0, 2, 4], [1, 3]]
    left, right = a.fork(2)
    assert all(x.key == y.key for x, y in left.zip(right))
    assert sorted(ids(DataLoader(a.mux(a), batch_size=None, num_workers=2))) == sorted([*range(6)] * 2)


def test_a_second_pipe_is_sharded_with_the_first():
    pairs = numbered(4).repeat().zip(numbered(6).repeat().shard(1, 2)).take(6)
    assert [(x.key, y.key) for x, y in pairs] == [("1", "1"), ("3", "3"), ("1", "5")]
    with pytest.raises(ValueError, match="sharded differently"):
        numbered(4).shard(0, 2).zip(numbered(4).shard(1, 2))


def fail_on_3(sample):
    return 1 / (int(sample.key) - 3) and sample


class Lazy:
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return fail_on_3(ss.Sample(str(index)))


FAILURES = {
    "in step map(fail_on_3) on sample '3'": lambda: numbered(5).through(twice).map(fail_on_3),
    "in step filter(fail_on_3) on sample '3'": lambda: numbered(5).filter(fail_on_3),
    "filter(fail_on_3) on sample '3'": lambda: numbered(5).decode().filter(fail_on_3),
    "in step through(<lambda>) after sample '3'": lambda: numbered(5).through(lambda items: map(fail_on_3, items)),
    "map(fail_on_3) on sample '3'": lambda: numbered(5).map(fail_on_3).zip(numbered(5)),
    "on the batch of '2', '3'": lambda: numbered(5).batch(2).map(lambda b: fail_on_3(ss.Sample(b.keys[1]))),
    "in source samples(Lazy) on item 3": lambda: ss.sources.samples(Lazy()),
}


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("note", FAILURES)
def test_an_error_names_the_step_and_the_sample_and_keeps_its_traceback(note, executor):
    with pytest.raises(ZeroDivisionError) as caught, FAILURES[note]().loader(1, executor=executor) as loader:
        list(loader)
    assert str(caught.value) == "division by zero"
    assert [own.endswith(note) for own in caught.value.__notes__] == [True]
    assert "return 1 / (int(sample.key) - 3)" in "".join(traceback.format_exception(caught.value))


MISTAKES = {
    "random_corp()": "did you mean random_crop",
    "RandomCrop()": "did you mean random_crop",
    "normalise()": "did you mean normalize",
    "random_horizontal_flip()": r"use random_flip\(\)",
    "sharding_filter()": r"use shard\(\)",
    "replace(key='a')": "each sample",
    "qqq()": "functional_pipe",
    "random_crop(hieght=4, width=4)": "did you mean height",
    "batch(2).random_crop(height=4, width=4)": "before batch",
    "map(lambda sample, rng: sample)": "random_map",
    "random_map(lambda sample: sample)": r"passes \(sample, rng\)",
    "through(lambda items, rng: items)": "rng=True",
    "map(ss.recipes.ade20k_train)": "apply",
    "normalize().views(lambda v: v.flip().color_jitter(brightness=0.1))": "before normalize",
    "one_of(lambda b: b, lambda b: b.normalize()).grayscale()": "before normalize",
    "normalize().filter(bool).grayscale()": "before normalize",
}


@pytest.mark.parametrize(("call", "message"), MISTAKES.items(), ids=MISTAKES)
def test_mistakes_are_explained_when_the_pipe_is_built(call, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        eval(f"pipe.{call}", {"pipe": numbered(4).decode(), "ss": ss})


def test_a_map_lifts_a_bar():
    cloud = one(points=noise(9, 3, dtype=np.float32)).voxelize((1, 1, 1), (0, 0, 0, 9, 9, 9), 5, 99)
    with pytest.raises(ValueError, match="flip_points must come before voxelize"):
        cloud.flip_points()
    restored = one(image=noise(4, 4, 3)).normalize().map(lambda sample: sample.replace(image=noise(4, 4, 3)))
    assert np.ptp(restored.grayscale()[0].image, axis=2).max() == 0


def rich():
    instances = ss.Instances([[2, 3, 9, 8]], [1], masks=noise(1, 12, 16, high=2))
    extras = {"depth": ss.Dense(noise(12, 16, seed=2), fill=7)}
    return one(image=noise(12, 16, 3), semantic=noise(12, 16, seed=1, high=5), instances=instances, extras=extras)


@pytest.mark.parametrize(
    ("matrix", "size", "step"),
    [
        ([[1, 0, -3], [0, 1, -2]], (6, 8), lambda p: p.crop(top=2, left=3, height=6, width=8)),
        ([[-1, 0, 16], [0, 1, 0], [0, 0, 1]], (None, None), lambda p: p.flip()),
        ([[0.5, 0, 0], [0, -0.5, 6]], (9, 9), lambda p: p.resize(scale=0.5).flip("vertical").pad(height=9, width=9)),
        ([[0, 1, 0], [-1, 0, 16]], (16, 12), lambda p: p.rotate(90, expand=True)),
    ],
)
def test_a_users_matrix_moves_every_field_as_our_own_step_does(matrix, size, step):
    theirs = rich().map(lambda sample: sample.warp(matrix, height=size[0], width=size[1])).batch(1)[0]
    ours = rich().apply(step).batch(1)[0]
    assert (contents([theirs]), theirs.meta) == (contents([ours]), ours.meta)
    assert torch.equal(theirs.extras["depth"], ours.extras["depth"])
    assert torch.equal(theirs.instances[0].masks, ours.instances[0].masks)
    assert torch.equal(theirs.instances[0].boxes, ours.instances[0].boxes)


@given(st.sampled_from([-1, 1]), st.sampled_from([-1, 1]), st.integers(-20, 20), st.integers(-20, 20))
def test_whole_pixel_moves_match_opencv_and_can_be_undone(a, e, right, down):
    source = rich()[0]
    batch = rich().map(lambda sample: sample.warp([[a, 0, right], [0, e, down]], height=14, fill=9)).batch(1)[0]
    by_index = np.array([[a, 0, right - (a < 0)], [0, e, down - (e < 0)]], float)
    image = cv2.warpAffine(source.image, by_index, (16, 14), flags=cv2.INTER_NEAREST, borderValue=(9, 9, 9))
    label = cv2.warpAffine(source.semantic, by_index, (16, 14), flags=cv2.INTER_NEAREST, borderValue=255)
    assert np.array_equal(batch.images.tensors[0].permute(1, 2, 0), image)
    assert np.array_equal(batch.semantic[0], label)
    assert np.array_equal(batch.images.mask[0], label == 255)
    back = batch.restore_dense(batch.semantic)[0].numpy()
    assert ((back == source.semantic) | (back == 255)).all()
    assert (back != 255).sum() == (label != 255).sum()


@pytest.mark.parametrize("matrix", [np.zeros((2, 3)), np.eye(2), np.ones((3, 3)), [[1, 0, np.nan], [0, 1, 0]]])
def test_a_matrix_that_is_no_affine_move_is_refused(matrix):
    with pytest.raises(ValueError, match="matrix must be"):
        rich()[0].warp(matrix)
