"""Fields in shards: the frozen ones still open, and damaged notes on them give a clear error."""

import copy
import gzip
import io
import json
import random
import tarfile

import pytest
from kinds import every_kind

import streamseg as ss
from streamseg._listings.shards.notes import NOTES_NAME

ODD = [
    None,
    True,
    -1,
    2**70,
    float("inf"),
    "",
    "image",
    "extra.depth.npy",
    "extra.strength.npy",
    [],
    [[1]],
    {},
    {"a": 1},
]


def places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, member in members:
        yield (*path, name)
        yield from places(member, (*path, name))


def changed(row, place, value):
    parent = row = copy.deepcopy(row)
    for name in place[:-1]:
        parent = parent[name]
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return row


@pytest.mark.filterwarnings("ignore::streamseg.DataWarning")
def test_damaged_notes_on_any_kind_give_a_data_error_or_a_sample_that_works(tmp_path):
    whole = every_kind()
    built_in = whole.replace(extras={name: value for name, value in whole.extras.items() if name != "marks"})
    (shard,) = ss.pack(ss.sources.samples([built_in]), tmp_path / "packed")
    with tarfile.open(shard) as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    head, row = gzip.decompress(members[NOTES_NAME]).splitlines()
    row, rng, refused = json.loads(row), random.Random(0), 0
    cases = [(place, value) for place in places(row) for value in (..., rng.choice(ODD))]
    cases.append((("fields", "semantic", "values", "ignore_index"), 2**70))
    for number, (place, value) in enumerate(cases):
        notes = gzip.compress(head + b"\n" + json.dumps(changed(row, place, value)).encode())
        with tarfile.open(path := tmp_path / f"{number}.tar", "w") as tar:
            for name, content in (members | {NOTES_NAME: notes}).items():
                (member := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(member, io.BytesIO(content))
        try:
            ss.sources.shards(path).decode().resize(scale=0.5).batch(1)[0]
        except ss.DataError:
            refused += 1
        except Exception as error:
            pytest.fail(f"{place} = {value!r} gave {error!r}")
        path.unlink()
    assert len(cases) / 2 < refused < len(cases)
