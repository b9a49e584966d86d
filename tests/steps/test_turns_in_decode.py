"""A job's samples take turns in `decode`, which must change no result and no error."""

import numpy as np
import pytest
from PIL import Image
from support import noise, save

import streamseg as ss
from streamseg._formats.phases import phased, phases_of

COUNT = 19


@pytest.fixture
def folder(tmp_path):
    """Formats with different numbers of phases, so that samples end out of order."""
    for number in range(COUNT):
        image, label = ("jpg", "png", "bmp")[number % 3], ("png", "bmp")[number % 2]
        save(tmp_path / f"images/{number:02}.{image}", noise(24, 32, 3, seed=number))
        save(tmp_path / f"labels/{number:02}.{label}", noise(24, 32, seed=number, high=5))
    return tmp_path


def source(folder):
    return ss.sources.segmentation(folder / "images", folder / "labels", num_classes=5)


@pytest.mark.parametrize("is_packed", [False, True])
def test_each_sample_gets_its_own_pixels_and_labels(folder, is_packed):
    pipe = source(folder)
    if is_packed:
        ss.pack(pipe, folder / "packed")
        pipe = ss.sources.shards(folder / "packed")
    (batch,) = pipe.decode().batch(COUNT)
    for number, path in enumerate(sorted((folder / "images").iterdir())):
        assert np.array_equal(batch.images.tensors[number].permute(1, 2, 0), Image.open(path))
        assert np.array_equal(batch.semantic[number], noise(24, 32, seed=number, high=5))


def cut(path):
    path.write_bytes(path.read_bytes()[:-60])


@pytest.mark.filterwarnings("ignore::streamseg.DataWarning")
@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("images/03.jpg", lambda path: path.unlink()),
        ("images/09.jpg", cut),
        ("labels/10.png", cut),
        ("labels/16.png", lambda path: save(path, np.full((24, 32), 9, np.uint8))),
        ("labels/18.png", lambda path: save(path, noise(8, 8, high=5))),
    ],
)
def test_an_error_in_any_phase_is_its_own_samples(folder, name, spoil):
    pipe, number = source(folder).decode(), int(name[7:9])
    spoil(folder / name)
    with pytest.raises(ss.DataError) as caught:
        list(pipe.batch(COUNT))
    assert caught.value.path == str(folder / name)
    assert f"on sample '{number:02}" in caught.value.__notes__[0]
    (batch,) = pipe.replace_errors(limit=1).batch(COUNT)
    assert batch.is_filler.nonzero().tolist() == [[number]]


def test_a_method_that_overrides_a_phased_one_is_not_passed_over():
    class Base:
        @phased
        def work(self, value):
            yield
            return value + 1

    class Doubling(Base):
        def work(self, value):
            return 2 * super().work(value)

    @phased
    def outer(worker):
        return (yield from phases_of(worker.work)(1))

    assert (outer(Base()), outer(Doubling())) == (2, 4)
    assert [len(list(phases_of(outer)(worker))) for worker in (Base(), Doubling())] == [1, 0]
