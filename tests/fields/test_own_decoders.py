"""A user's decoder through workers, caches and shards, and what a mistake in one gives."""

import json

import numpy as np
import pytest
from kinds import every_kind
from support import noise, save

import streamseg as ss


class Depths(ss.Decoder):
    """The depth is its file's numbers × `unit` + `offset`."""

    stored_as = "tests.depths"

    def __init__(self, path, unit, offset):
        self.path, self.unit, self.offset = path, unit, offset

    def decode(self, sample, decoding):
        depth = np.float32(json.loads(decoding.read(self.path))) * self.unit + self.offset
        return sample.replace(image=decoding.image(sample.path)).with_extras(depth=ss.Dense(depth))

    def files(self):
        return {"depth": self.path}

    def settings(self):
        return {"unit": self.unit}

    def row(self):
        return {"offset": self.offset}

    @classmethod
    def from_shard(cls, files, settings, row):
        return cls(files["depth"], settings["unit"], row["offset"])


class Unnamed(Depths):
    """It does not inherit `stored_as`."""


def depth_set(folder, decoder=Depths):
    samples = []
    for n in range(3):
        save(folder / f"{n}.png", noise(1, 2, 3))
        (folder / f"{n}.json").write_text(json.dumps([[1, 2 + n]]))
        samples.append(ss.Sample(str(n), path=folder / f"{n}.png", decoder=decoder(str(folder / f"{n}.json"), 10, n)))
    return ss.sources.samples(samples)


def depths(pipe, **options):
    return [row[0].tolist() for batch in pipe.flip().batch(2).loader(**options) for row in batch.extras["depth"]]


FLIPPED = [[20, 10], [31, 11], [42, 12]]


@pytest.mark.parametrize("decoder", [Depths, Unnamed])
def test_it_runs_in_workers_and_its_shards_need_no_original(tmp_path, decoder):
    source = depth_set(tmp_path, decoder)
    assert depths(source.decode(), workers=1, executor="processes", start_method="fork") == FLIPPED
    ss.pack(source, tmp_path / "shards")
    for original in tmp_path.glob("?.*"):
        original.unlink()
    assert depths(ss.sources.shards(tmp_path / "shards").decode()) == FLIPPED


def test_a_cache_sees_the_files_that_it_reads(tmp_path):
    cached = depth_set(tmp_path).decode().cache(tmp_path / "cache")
    assert depths(cached) == FLIPPED
    (tmp_path / "0.json").write_text("[[100, 200]]")
    assert depths(cached) == [[2000, 1000], *FLIPPED[1:]]


def test_mistakes_are_named(tmp_path, monkeypatch):
    source = depth_set(tmp_path)
    with pytest.raises(TypeError, match=r"subclass of ss\.Decoder"):
        ss.Sample(decoder=Depths)
    (tmp_path / "0.json").write_text("[[1, 2, 3]]")
    with pytest.raises(ss.DataError, match=r"0\.png.*depth.*\(1, 3\)"):
        source.decode()[0]
    monkeypatch.setattr(Depths, "row", lambda self: {"label": 1})
    with pytest.raises(ValueError, match="cannot use the name 'label'"):
        ss.pack(source, tmp_path / "shards")
    monkeypatch.setattr(Depths, "decode", lambda self, sample, decoding: None)
    with pytest.raises(TypeError, match=r"Depths\.decode must return the sample"):
        source.decode()[1]


@pytest.mark.parametrize(("index", "rows"), [([1, 0], [1, 0]), ([False, True], [1]), (slice(0), [])])
def test_chosen_objects_take_their_rows_of_every_field_along(index, rows):
    whole = every_kind()
    chosen = whole.select_objects(index)
    assert chosen.extras["marks"].names == [("one", "two")[row] for row in rows]
    for name in ("boxes", "labels", "masks", "keypoints"):
        assert np.array_equal(getattr(chosen.instances, name), getattr(whole.instances, name)[rows])
