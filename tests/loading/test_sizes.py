"""What is too large is refused by name before its memory is taken, and many of a thing cost only their number."""

import functools
import resource
import sys

import numpy as np
import psutil
import pytest
from support import coco_files, ids, noise, numbered, one, rectangle

import streamseg as ss

HUGE = 1_000_000


@pytest.fixture
def little_room():
    """Past two more gigabytes, an allocation is a MemoryError."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def pair(key, height, width):
    return ss.Sample(key, image=noise(height, width, 3), semantic=noise(height, width, high=3))


GROWING = {
    "resize": lambda p: p.resize(height=HUGE, width=HUGE),
    "one side": lambda p: p.resize(height=1, width=10**12).center_crop(height=1, width=8),
    "random_resize": lambda p: p.random_resize(scale=(1e4, 2e4)),
    "pad": lambda p: p.pad(height=HUGE, width=HUGE),
    "pad_sides": lambda p: p.pad_sides(top=HUGE, left=HUGE),
    "letterbox": lambda p: p.letterbox(height=HUGE, width=HUGE),
    "warp": lambda p: p.warp([[1, 0, 0], [0, 1, 0]], height=HUGE, width=HUGE),
    "mosaic": lambda p: p.mosaic(height=HUGE, width=HUGE),
    "view": lambda p: p.views(lambda view: view.resize(short=HUGE)),
    "two resizes": lambda p: p.resize(short=HUGE).resize(short=8),
    "rotate": lambda p: p.resize(short=HUGE).rotate(10),
    "elastic": lambda p: p.resize(short=HUGE).random_elastic(),
    "map": lambda p: p.resize(short=HUGE).map(lambda sample: sample.semantic.sum()),
    "batch canvas": lambda p: p.batch(1, height=HUGE, width=HUGE),
    "batch stride": lambda p: p.batch(1, stride=50_000),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_canvas_past_the_limit_names_its_sample(name, little_room):
    with pytest.raises(ss.DataError, match="past the limit of") as caught:
        GROWING[name](ss.sources.samples([pair("big", 8, 8)]))[0]
    assert (caught.value.path, caught.value.kind) == ("big", "limit")


def test_a_batch_is_refused_whose_samples_each_fit(little_room):
    crossed = ss.sources.samples([pair("tall", 60_000, 1), pair("wide", 1, 70_000)])
    with pytest.raises(ss.DataError, match=r"wide: .*\(2, 3, 60000, 70000\).*limit"):
        crossed.batch(2)[0]
    with pytest.raises(ValueError, match=r"batch\(1000000000\) is past the limit"):
        numbered(2).repeat().batch(10**9)[0]
    assert len(numbered(2).batch(10**9)[0]) == 2


def test_too_many_masks_for_their_canvas(tmp_path, little_room):
    pipe = coco_files(tmp_path, *[rectangle(5, 5, 50, 50)] * 300, masks=True).decode().resize(short=4000)
    for asking in (pipe.batch(1), pipe.map(lambda sample: sample.instances.masks)):
        with pytest.raises(ss.DataError, match=r"a\.png.*\(300, 4000, 4000\)"):
            asking[0]


def test_a_sliver_can_be_cropped_or_replaced(little_room):
    resized = ss.sources.samples([pair("sliver", 1, 20_000), pair("fine", 8, 8)]).resize(short=512)
    assert resized.center_crop(height=512, width=512).batch(2)[0].semantic.shape == (2, 512, 512)
    with pytest.warns(ss.DataWarning, match="sliver: a canvas of height 512 × width 10,240,000"):
        (batch,) = resized.replace_errors(1).batch(2)
    assert list(batch.keys) == ["fine", "fine"]


def again(count, change, pipe):
    return functools.reduce(lambda so_far, _: change(so_far), range(count), pipe)


def calls_in(work):
    """A measure of cost that no load on the machine can change."""
    events = []
    sys.setprofile(lambda *_: events.append(None))
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(events)


MANY = {
    "steps": lambda n, p: again(n, lambda p: p.random_flip().map(lambda sample: sample), p),
    "colours": lambda n, p: again(n, lambda p: p.invert(), p),
    "joins": lambda n, p: ss.concat([p.flip()] * n),
}


@pytest.mark.parametrize("name", MANY)
def test_a_thousand_cost_ten_times_a_hundred(name):
    source = one(image=noise(4, 4, 3), semantic=noise(4, 4, high=3))
    _, hundred, thousand = (calls_in(lambda n=n: list(MANY[name](n, source).batch(1))) for n in (9, 100, 1000))
    assert thousand < 11 * hundred


def test_a_thousand_filters_of_a_listing(shapes):
    pipe = shapes.shuffle()
    for number in range(1000):
        pipe = pipe.filter(lambda sample, number=number: int(sample.key) != number * 2)
    assert ids(pipe) == [number for number in ids(shapes.shuffle()) if number % 2]


@pytest.mark.parametrize(
    ("limit", "change", "message"),
    [
        (100, lambda p: ss.concat([p.flip(), one(image=noise(4, 4, 3))]), "collect the pipes in a list"),
        (50, lambda p: p.flip().through(iter), "filters and throughs"),
        (400, lambda p: p.shuffle(), "steps that reorder"),
    ],
)
def test_what_nests_works_up_to_its_limit(limit, change, message):
    pipe = again(limit, change, one(key="a", image=(image := noise(4, 4, 3))))
    assert np.array_equal(next(iter(pipe.loader(1))).image, image)
    with pytest.raises(ValueError, match=f"limit of {limit}.*{message}"):
        change(pipe)
