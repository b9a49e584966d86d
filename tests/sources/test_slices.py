import gzip
import itertools
import os
import pickle
import zipfile
from collections import Counter

import nibabel as nib
import numpy as np
import pytest
from support import contents, noise, real_keys
from volumes import AFFINE, nifti, scans

import streamseg as ss
from streamseg._decoders import slices as decoder

VOXELS = noise(5, 6, 7, high=1000, dtype=np.int16)


def stacked(pipe, field="image"):
    return np.stack([getattr(sample, field) for sample in pipe.decode()])


@pytest.fixture
def inflations(monkeypatch, tmp_path):
    """How often each image has been read, by any thread or forked process."""
    log, parse = tmp_path / "inflations.log", decoder.parse_voxels

    def noted(data, header):
        with log.open("a") as file:
            file.write(f"{header.path}\n" * ("/images/" in header.path))
        return parse(data, header)

    monkeypatch.setattr(decoder, "parse_voxels", noted)
    return lambda: Counter(log.read_text().splitlines())


def test_all_48_ways_to_store_a_body_give_the_slices_that_radiologists_view(tmp_path):
    body = nib.Nifti1Image(VOXELS, AFFINE)  # x to the right, y to the front, z upwards
    expected = {
        "axial": [VOXELS[::-1, ::-1, z].T for z in range(7)],
        "coronal": [VOXELS[::-1, y, ::-1].T for y in reversed(range(6))],
        "sagittal": [VOXELS[x, ::-1, ::-1].T for x in reversed(range(5))],
    }
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        stored = body.as_reoriented(np.array([order, signs]).T)
        nib.save(stored, path := tmp_path / "a.nii")
        np.save(tmp_path / "a.npy", np.asarray(stored.dataobj))
        for axis, planes in expected.items():
            source = ss.sources.slices(path, path, axis=axis, num_classes=1000)
            assert np.array_equal(stacked(source)[..., 0], planes)
            assert np.array_equal(stacked(source, "semantic"), planes)
            sides = "".join(nib.aff2axcodes(stored.affine))
            assert np.array_equal(
                stacked(ss.sources.slices(tmp_path / "a.npy", axis=axis, orientation=sides))[..., 0], planes
            )


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4", "f8"])
def test_values_are_nibabels_after_scaling(tmp_path, kind, dtype):
    path = nifti(tmp_path / "a.nii.gz", VOXELS.astype(dtype), kind=kind, scl_slope=0.37, scl_inter=-1024)
    images = stacked(ss.sources.slices(path, axis=0))
    assert images.dtype == np.float32
    assert np.array_equal(images[..., 0], nib.load(path).get_fdata().astype(np.float32))


def test_big_endian_files_other_endings_and_archives(tmp_path):
    nib.save(nib.Nifti1Image(VOXELS, AFFINE, nib.Nifti1Header(endianness=">"), dtype="i2"), tmp_path / "big.nii")
    assert nib.load(tmp_path / "big.nii").header.endianness == ">"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("scans/A.NII", gzip.compress((tmp_path / "big.nii").read_bytes()))
        archive.writestr("scans/._A.NII", b"a Mac's notes")
    for place in ("big.nii", "a.zip/scans"):
        assert np.array_equal(stacked(ss.sources.slices(tmp_path / place, axis=0))[..., 0], VOXELS)


def test_neighbours_and_channels(tmp_path):
    both = np.stack([VOXELS, VOXELS + 1], -1)
    nifti(tmp_path / "p1/p1_t1.nii.gz", both)
    nifti(tmp_path / "p1/p1_flair.nii.gz", VOXELS.astype(np.float32) / 2)
    nifti(tmp_path / "p1/p1_seg.nii.gz", VOXELS % 3)
    options = {"channels": ["_t1.nii.gz", "_flair.nii.gz"], "label_suffix": "_seg", "axis": 0, "neighbors": 2}
    source = ss.sources.slices(tmp_path, tmp_path, **options)
    padded = np.pad(np.concatenate([both, VOXELS[..., None] / 2], -1), [(2, 2), (0, 0), (0, 0), (0, 0)], "edge")
    expected = np.stack([np.concatenate(padded[at : at + 5], -1) for at in range(5)])
    assert np.array_equal(stacked(source), expected)
    assert np.array_equal(stacked(source, "semantic"), VOXELS % 3)
    assert np.array_equal(source.decode(bands=(2,))[1].image, expected[1, ..., 2::3])
    assert (source[3].key, source[3].extras["volume"], source[3].extras["slice"]) == ("p1/p1/0003", "p1/p1", 3)
    listing = source._program.source.listing
    for index in (0, 2, 4):  # as a worker process gets it
        reads = ss.Decoding().reads.holding(listing.fetch(listing.record(index)))
        fetched = pickle.loads(pickle.dumps(listing.sample(index))).decoded(ss.Decoding(reads=reads))
        assert np.array_equal(fetched.image, expected[index])
        assert np.array_equal(fetched.semantic, VOXELS[index] % 3)


def test_spacing(tmp_path):
    path = nifti(tmp_path / "a.nii", VOXELS % 3, np.diag([500, 500, 1500, 1.0]), xyzt_units=3)  # micrometres

    def first(**options):
        return ss.sources.slices(path, path, **options).decode()[0]

    assert first().image.shape == (6, 5, 1)
    assert first(axis="coronal").extras["voxel_size"].tolist() == [0.5, 1.5, 0.5]
    stored = first(axis="coronal", spacing="stored").semantic
    assert np.array_equal(first(axis="coronal").semantic, stored.repeat(3, 0))
    assert first(axis="coronal", spacing=0.25).semantic.shape == (42, 10)
    assert first(axis="coronal", spacing=(1.5, 0.25)).meta.ori_shape == (7, 5)
    assert len(ss.sources.slices(path, axis="coronal").tiles(height=7, width=5).decode()) == 6 * 3


@pytest.mark.parametrize(
    "change",
    [np.diag([-1, 1, 1, 1]), np.diag([1, 1, 1.1, 1]), np.eye(4)[[1, 0, 2, 3]], np.eye(4) + np.eye(4, k=3) / 2, None],
)
def test_a_label_with_another_affine_is_refused(tmp_path, change):
    image = nifti(tmp_path / "a.nii", VOXELS)
    label = nifti(tmp_path / "b.nii", VOXELS % 2, None if change is None else AFFINE @ change)
    with pytest.raises(ss.DataError, match=r"b\.nii.*affine.*affines='ignore'") as caught:
        ss.sources.slices(image, label)
    assert caught.value.kind == "affine"
    assert np.array_equal(stacked(ss.sources.slices(image, label, axis=0, affines="ignore"), "semantic"), VOXELS % 2)


def test_an_oblique_affine_equals_itself_as_a_quaternion(tmp_path):
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(3.1, 0.2, 0.1) * 0.7, [90, -120, 33])
    label = nib.Nifti1Image(np.zeros((256, 256, 2), np.uint8), None)
    label.set_qform(affine, 1)
    nib.save(label, tmp_path / "b.nii")
    assert len(ss.sources.slices(nifti(tmp_path / "a.nii", label.get_fdata(), affine), tmp_path / "b.nii")) == 2


def test_label_options(tmp_path):
    image, ids = nifti(tmp_path / "a.nii", VOXELS), VOXELS % 3

    def read(stored, **options):
        nib.save(stored, tmp_path / "b.nii")
        return stacked(ss.sources.slices(image, tmp_path / "b.nii", axis=0, **options), "semantic")

    floats = nib.Nifti1Image(ids.astype(float), AFFINE)
    assert np.array_equal(read(floats, reduce_zero_label=True), np.array([255, 0, 1])[ids])
    assert np.array_equal(read(floats, label_map={2: -1}, ignore_index=-1), np.array([0, 1, -1])[ids])
    assert np.array_equal(read(nib.Nifti1Image(ids.astype(float), AFFINE, dtype="u1")), ids)
    assert nib.load(tmp_path / "b.nii").dataobj.slope != 1
    mask = nib.Nifti1Image((ids == 1).astype("u1") * 255, AFFINE)
    assert np.array_equal(read(mask, label_map={255: 1}), ids == 1)
    for stored, options, words in [
        (mask, {}, "0 and 255"),
        (floats, {"class_names": ["a", "b"]}, "the value 2"),
        (nib.Nifti1Image(ids / 2, AFFINE), {}, "fractions"),
        (nib.Nifti1Image(np.where(ids, ids, np.nan), AFFINE), {}, "NaN"),
        (nib.Nifti1Image(ids - 1, AFFINE), {}, "the value -1"),
        (nib.Nifti1Image(ids[1:], AFFINE), {}, "4×6×7 voxels"),
        (nib.Nifti1Image(np.stack([ids, ids], -1), AFFINE), {}, "argmax"),
    ]:
        with pytest.raises(ss.DataError, match=rf"b\.nii.*{words}"):
            read(stored, **options)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.npy"])
@pytest.mark.parametrize("end", [0, 100, -200, -3])
def test_a_volume_that_is_cut_short_is_named(tmp_path, name, end):
    np.save(tmp_path / name, VOXELS) if name.endswith("npy") else nifti(tmp_path / name, VOXELS)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:end])
    with pytest.raises(ss.DataError, match=rf"{name}.*cut short") as caught:
        ss.sources.slices(tmp_path, axis=2).decode()[0]
    assert caught.value.kind == "unreadable"


def test_what_cannot_be_known_is_asked_for(tmp_path):
    np.save(tmp_path / "a.npy", VOXELS)
    for path in (tmp_path / "a.npy", nifti(tmp_path / "b.nii", VOXELS, None)):
        with pytest.raises(ss.DataError, match=r"axial axis is unknown.*orientation="):
            ss.sources.slices(path)
    with pytest.raises(ss.DataError, match="how large its voxels are"):
        ss.sources.slices(tmp_path / "a.npy", axis=0, spacing=1)
    with pytest.raises(ss.DataError, match="orientation RAS, and not LPS"):
        ss.sources.slices(nifti(tmp_path / "c.nii", VOXELS), orientation="LPS")
    for options in ({"axis": 3}, {"axis": "z"}, {"orientation": "RLS"}, {"spacing": (1, 1, 1)}, {"neighbors": -1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            ss.sources.slices(tmp_path / "c.nii", **options)


def test_splits_and_folds_go_by_volume(tmp_path):
    images, labels = scans(tmp_path, 8)
    source = ss.sources.slices(images, labels)
    views = ss.concat({axis: ss.sources.slices(images, labels, axis=axis) for axis in ("axial", "coronal")})
    for pipe in (source, source.tiles(height=6, width=6), views):
        for sides in (pipe.split((0.5, 0.5)), *pipe.folds(3)):
            one, other = ({sample.extras["volume"] for sample in side} for side in sides)
            assert one.isdisjoint(other)
            assert min(len(one), len(other)) > 0
            assert len(one | other) == 8


def test_globs_pair_the_folders_of_cases(tmp_path):
    for number in range(2):
        nifti(tmp_path / f"case{number}/imaging.nii.gz", VOXELS)
        nifti(tmp_path / f"case{number}/segmentation.nii.gz", VOXELS * 0 + number)
    source = ss.sources.slices(tmp_path / "*/imaging.nii.gz", tmp_path / "*/segmentation.nii.gz")
    assert stacked(source, "semantic").max((1, 2)).tolist() == [0] * 7 + [1] * 7


@pytest.mark.parametrize("volumes_kept", [99, 3, 6])
def test_a_volume_is_inflated_once_an_epoch_within_the_bound(tmp_path, inflations, volumes_kept):
    memory_mb = volumes_kept * (30 * 30 * 20 * 3 + 4096) / 1e6 + 1e-6
    source = ss.sources.slices(*scans(tmp_path, 12, (30, 30, 20)), num_classes=4, memory_mb=memory_mb)
    loader = source.shuffle().decode().batch(8).loader(workers=0)
    epochs = [real_keys(loader) for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == [sample.key for sample in source]
    assert epochs[0] != epochs[1]
    assert max(inflations().values()) == (1 if volumes_kept == 99 else 2)
    assert sum(a[:-5] != b[:-5] for a, b in itertools.pairwise(epochs[0])) > 30
    assert source[0].decoder.slicing.kept._recent._bytes <= memory_mb * 1e6


def test_too_little_memory_is_refused_with_enough(tmp_path):
    folders = scans(tmp_path, 4, (80, 80, 30))
    with pytest.raises(ss.DataError, match="memory_mb=2 or more"):
        ss.sources.slices(*folders, memory_mb=1)
    assert len(ss.sources.slices(*folders, memory_mb=2)) == 120


def test_threads_processes_ranks_and_resuming_agree(tmp_path, inflations):
    source = ss.sources.slices(*scans(tmp_path), neighbors=1, num_classes=4)
    pipe = source.shuffle().decode().random_flip().batch(4)
    expected = contents(pipe.loader(workers=0))
    assert contents(pipe.loader(workers=2)) == expected
    assert set(inflations().values()) == {1}
    loader = pipe.loader(workers=0)
    first = contents(itertools.islice(loader, 2))
    (resumed := pipe.loader(workers=0)).load_state_dict(loader.state_dict())
    assert first + contents(resumed) == expected
    shares = (real_keys(source.shuffle().shard(rank, 2).decode().batch(4)) for rank in range(2))
    assert sorted(itertools.chain(*shares)) == [sample.key for sample in source]


def test_worker_processes_get_their_slices_and_open_no_volume(tmp_path, monkeypatch):
    pipe = ss.sources.slices(*scans(tmp_path), neighbors=1).tiles(height=6, width=9).decode().batch(3)
    expected, pid = contents(pipe), os.getpid()

    def alone(batch):
        assert os.getpid() != pid
        assert not [own for own in __import__("gc").get_objects() if type(own) is decoder.LargeReads and _holds(own)]
        return batch

    def _holds(kept):
        return kept._recent._process == os.getpid() and kept._recent._bytes

    with pipe.map(alone).loader(workers=2, executor="processes") as loader:
        assert contents(loader) == expected


def test_a_bad_volume_is_read_once_and_can_be_replaced(tmp_path, inflations):
    images, labels = scans(tmp_path, 3, (40, 40, 10))
    (images / "case1.nii.gz").write_bytes((images / "case1.nii.gz").read_bytes()[:-9])
    loader = ss.sources.slices(images, labels).shuffle().decode().replace_errors(1).batch(5).loader(workers=0)
    with pytest.warns(ss.DataWarning, match="case1"):
        assert {key[:5] for key in real_keys(loader)} == {"case0", "case2"}
    assert set(inflations().values()) == {1}


def test_changed_files_are_noticed_also_behind_a_cache(tmp_path):
    image, label = nifti(tmp_path / "a.nii", VOXELS), nifti(tmp_path / "b.nii", VOXELS * 0)
    pipe = ss.sources.slices(image, label).decode().cache(tmp_path / "cache")
    assert pipe[0].semantic.max() == pipe[1].semantic.max() == 0
    nifti(label, VOXELS * 0 + 1)
    assert pipe[0].semantic.min() == pipe[1].semantic.min() == 1
    nifti(label, VOXELS * 0, AFFINE * [[2], [1], [1], [1]])
    with pytest.raises(ss.DataError, match="changed since it was listed"):
        pipe[0]


def test_slices_can_be_packed(tmp_path):
    source = ss.sources.slices(*scans(tmp_path, 2), num_classes=4)
    ss.pack(source, tmp_path / "shards")
    packed = ss.sources.shards(tmp_path / "shards")
    assert np.array_equal(stacked(packed), stacked(source))
    assert np.array_equal(stacked(packed, "semantic"), stacked(source, "semantic"))
    assert packed[8].extras["volume"] == "case1"


def test_nodata_becomes_padding(tmp_path):
    image = nifti(tmp_path / "a.nii", np.where(VOXELS < 300, -3024, VOXELS))
    source = ss.sources.slices(image, nifti(tmp_path / "b.nii", VOXELS % 2), axis=0)
    batch = source.decode(nodata=-3024).batch(5)[0]
    assert np.array_equal(batch.images.mask, VOXELS < 300)
    assert np.array_equal(batch.semantic, np.where(VOXELS < 300, 255, VOXELS % 2))
