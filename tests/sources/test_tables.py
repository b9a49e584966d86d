"""Sources that name their samples one by one: tables, class folders and class lists."""

import numpy as np
import pytest
import tifffile
import torch
from chains import build, geometric, step
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise, save

import streamseg as ss
from streamseg._formats.witness import witnessed

CLEAN = "image,label,patient,age,weight\na.png,a_mask.png,007,31,1.5\nsub/é b.png,b_mask.png,012,58,\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for seed, (image, name) in enumerate((("a.png", "a"), ("sub/é b.png", "b"))):
        label = noise(20, 30, seed=seed, high=2)
        save(folder / image, noise(20, 30, 3, seed=seed))
        save(folder / f"{name}_mask.png", label)
        save(folder / f"{name}_depth.png", label * np.uint16(4000))
        np.save(folder / f"{name}.npy", np.asfortranarray(label * 2.5, ">f4"))
    return folder


def sheet(folder, text, encoding="utf-8", **options):
    (folder / "rows.csv").write_bytes(text.encode(encoding))
    return ss.sources.table(folder / "rows.csv", **options)


def summary(pipe):
    return [(sample.key, repr(dict(sample.extras)), sample.semantic.sum()) for sample in pipe.decode()]


def test_a_row_gives_files_and_typed_values(folder):
    pipe = sheet(folder, CLEAN, label_map={255: 1}, num_classes=2)
    assert dict(pipe[0].extras) == {"patient": "007", "age": 31, "weight": 1.5}
    batch = pipe.decode().batch(2)[0]
    assert (batch.keys, batch.extras["age"].tolist()) == (["a.png", "sub/é b.png"], [31, 58])
    assert batch.extras["weight"][1].isnan()
    assert np.array_equal(batch.semantic[1], noise(20, 30, seed=1, high=2))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("é", "e\u0301"), "utf-8"),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Scans of 2024, final;;;;\n;;;;\n" + CLEAN.replace(",", ";") + ";;;;\n\n", "utf-8-sig"),
        ("Image\n\n" + CLEAN.replace("\n", ",,\r"), "utf-8"),
        (CLEAN.replace("image,label", "Image,LABEL").replace(",", " , ").replace("sub/", ".\\sub\\"), "utf-8"),
        ("\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()), "utf-8"),
        ("\n".join(f"{row or ''},{line}" for row, line in enumerate(CLEAN.splitlines())), "utf-8"),
        (CLEAN.replace("sub/", CLEAN.splitlines()[0] + "\nsub/"), "utf-8"),
    ],
)
def test_a_spreadsheets_csv_reads_like_a_clean_one(folder, text, encoding):
    assert summary(sheet(folder, text, encoding)) == summary(sheet(folder, CLEAN))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the file is empty"),
        ("image,label\n", "found none"),
        (CLEAN.replace("image", "file"), "no row names the column 'image'.*file,label"),
        (CLEAN.replace("weight", "age"), "several columns named age"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has more cells"),
        (CLEAN[:-6], "line 3 has 3 of the header's 5 cells"),
        (CLEAN.replace("007", '"007'), "line 2 is no valid CSV"),
        (CLEAN.replace("1.5", '"1.5'), "line 2 is no valid CSV"),
        (CLEAN.replace("b_mask.png", ""), "line 3 has nothing in the column 'label'"),
        (CLEAN.replace("sub/é b", "./a"), "line 3 repeats 'a.png' of line 2"),
        (CLEAN.replace("_mask", "_gone"), "line 2 names .*a_gone.png.*root="),
        ("image,label\na.png,1\nTotal,1", "line 3 has 'Total' in the column 'image'"),
        ("image;label\na.png;1.000", "line 2 has the class '1.000'"),
        ("PK\x03\x04", "workbook"),
        ("image,label\na.png,1\nb.png,l", "line 3 has the class 'l' among whole numbers"),
        ("image,label\na.png,0.5", "line 2 has the class '0.5'"),
        ("image,label\na.png,cat\nb.png,cat.", r"'cat\.', and others 'cat'"),
        ("image,label\na.png,\xe9\nb.png,e\u0301", "spell them alike"),
        ("image\na", "add the ending"),
        ("image,label\na.png,cat\nb.png,Cat", "'cat', and others 'Cat'"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(folder, text, words):
    with pytest.raises(ss.DataError, match=rf"rows\.csv: .*{words}"):
        sheet(folder, text)


def test_a_point_that_may_part_thousands_is_not_guessed(folder):
    with pytest.warns(ss.DataWarning, match=r"line 2 has '1\.031'"):
        pipe = sheet(folder, "image;count;share\na.png;1.031;1.25\nb.png;31;1.125")
    assert dict(pipe[0].extras) == {"count": "1.031", "share": 1.25}


def test_a_legacy_encoding_is_named(folder):
    with pytest.raises(ss.DataError, match="line 3 is not UTF-8"):
        sheet(folder, CLEAN, "cp1252")


def test_dicts_and_data_frames_read_like_the_file(folder):
    expected = summary(sheet(folder, CLEAN))
    rows = [
        {"image": folder / "a.png", "label": "a_mask.png", "patient": "007", "age": np.int64(31), "weight": 1.5},
        {"image": "sub/é b.png", "label": "b_mask.png", "patient": "012", "age": 58, "weight": np.nan},
    ]
    assert summary(ss.sources.table(rows, root=folder)) == expected
    frame = pytest.importorskip("pandas").DataFrame(rows, index=[9, 4])
    assert summary(ss.sources.table(frame, root=folder)) == expected


def test_files_load_lazily_and_a_missing_one_is_named(folder):
    pipe = sheet(folder, CLEAN.replace("b_mask", "gone")).filter(lambda sample: sample.extras["age"] > 40)
    with pytest.raises(ss.DataError, match=r"gone\.png"):
        pipe.decode()[0]


def test_a_label_column_may_hold_classes(folder):
    named = sheet(folder, "image,label\na.png,dog\nsub/é b.png,cat")
    assert (named.class_names, named.batch(2)[0].labels.tolist()) == (("cat", "dog"), [1, 0])
    assert sheet(folder, "image,y\na.png,10.0\nb.png,2", label="y").batch(2)[0].labels.tolist() == [10, 2]
    with pytest.raises(ss.DataError, match="line 2 has the class 'dog'; expected one of cat"):
        sheet(folder, "image,label\na.png,dog", class_names=["cat"])
    with pytest.raises(ValueError, match="need label="):
        sheet(folder, "image,mask\na.png,a_mask.png", label_map={255: 1})


def with_fields(folder, **dense):
    row = {"image": "a.png", "label": "a_mask.png", "depth": "a_depth.png", "range": "a.npy", "again": "a.png"}
    return ss.sources.table([row], root=folder, dense=dense, label_map={255: 1}).decode()


warps = step("random_affine", degrees=st.just(40), scale=st.just((0.7, 1.4))) | step("rotate", degrees=st.just(90))


@settings(max_examples=150)
@given(st.lists(geometric | warps, max_size=5), st.integers(0, 99))
def test_sparse_depth_follows_any_chain_with_its_label(folder, chain, seed):
    source = with_fields(folder, depth="nearest", range={"fill": -1})
    batch = build(source.seed(seed), chain).batch(1, stride=8)[0]
    assert torch.equal(batch.extras["depth"].long(), 4000 * (batch.semantic == 1))
    assert torch.equal(batch.extras["range"], torch.where(batch.semantic == 255, -1, 2.5 * batch.semantic))


def test_a_second_image_moves_as_the_first(folder):
    batch = with_fields(folder, again="bilinear").random_resized_crop(height=9, width=40).rotate(10).batch(1)[0]
    assert torch.equal(batch.extras["again"], batch.images.tensors)


def test_bad_dense_files_are_named(folder, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]), allow_pickle=True)
    (tmp_path / "cut.npy").write_bytes((folder / "a.npy").read_bytes()[:-4])
    tifffile.imwrite(tmp_path / "small.tif", noise(5, 5))
    for name, words in (("objects.npy", "Python objects"), ("cut.npy", "cut short"), ("small.tif", "is 5×5.*20×30")):
        with pytest.raises(ss.DataError, match=f"{name}.*{words}"):
            ss.sources.table([{"image": "a.png", "x": tmp_path / name}], root=folder, dense=["x"]).decode()[0]
    with pytest.raises(ss.DataError, match="uint16 cannot hold fill=-1"):
        with_fields(folder, depth={"fill": -1})[0]


@pytest.fixture
def pets(tmp_path):
    for name in ("cat/1.png", "cat/deep/2.PNG", "cat-like/1.png", "dog/a b.png", "10/1.png", "2/1.png"):
        save(tmp_path / "pets" / name, noise(4, 4, 3))
    return tmp_path / "pets"


def test_class_folders_are_numbered_as_torchvision_does(pets):
    theirs = pytest.importorskip("torchvision.datasets").ImageFolder(pets)
    ours = ss.sources.classification(pets)
    assert (list(ours.class_names), [(s.path, s.label) for s in ours]) == (theirs.classes, theirs.samples)
    assert ss.recipes.simclr(ours, size=8).batch(6)[0].labels.tolist() == theirs.targets


def test_an_empty_or_missing_folder_shifts_no_class(pets):
    (pets / "bird").mkdir()
    assert ss.sources.classification(pets)[-1].label == 5
    assert ss.sources.classification(pets, class_names=["dog", "emu", "2", "10", "cat", "cat-like"])[-1].label == 0
    with pytest.raises(ss.DataError, match=r"lacks the folder\(s\) 10, 2"):
        ss.sources.classification(pets, class_names=["cat", "cat-like", "dog"])
    save(pets / "stray.png", noise(4, 4))
    with pytest.warns(ss.DataWarning, match="stray.png"):
        ss.sources.classification(pets)


@pytest.mark.parametrize(
    "text",
    [
        "dog/a b.png 1\ncat/1.png 0\n",
        '\ufeffpath,class\r\n\r\n"DOG\\a b.png",1.0\r\n# 2 of them\r\n./cat/1.png\t0',
        "dog/a b.png;sheep dog\ncat/1.png;cat",
    ],
)
def test_a_list_file_gives_classes_in_its_order(pets, text):
    (pets / "list.txt").write_text(text)
    pipe = ss.sources.classification(pets, pets / "list.txt")
    assert [(sample.key, sample.label) for sample in pipe] == [("dog/a b.png", 1), ("cat/1.png", 0)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cat/1.png", "line 1 .*expected an image's path and then its class"),
        ("cat/9.png 1", "line 1 names 'cat/9.png'"),
        ("cat/1.png -1", "line 1 has the class '-1'"),
        ("cat/1.png 1 2", "several classes"),
        ("cat/1.png 1\ncat/1.png 2", "lines 1 and 2 give cat/1.png different classes"),
        ("\n", "found none"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(pets, text, words):
    (pets / "list.txt").write_text(text)
    with pytest.raises(ss.DataError, match=words):
        ss.sources.classification(pets, pets / "list.txt")


def test_a_check_is_told_of_every_bad_row(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.png").touch()
    (tmp_path / "rows.csv").write_text("image,label\na.png,0\nb.png,\nc.png\nc.png,1,2\nd.png,1\nd.png,1\n")
    (tmp_path / "list.txt").write_text("a.png 0\nb.png\ngone.png 1\na.png 1\n")
    with witnessed() as witness:
        assert [sample.label for sample in ss.sources.table(tmp_path / "rows.csv")] == [0, 1, 1]
        assert len(ss.sources.classification(tmp_path, tmp_path / "list.txt")) == 1
    assert [error.problem.split()[1] for error in witness.errors] == ["4", "5", "3", "7", "2", "3", "1"]


def run_lengths(mask, order):
    edges = np.flatnonzero(np.diff(mask.ravel(order).astype(int), prepend=0, append=0)).reshape(-1, 2)
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges)


@pytest.mark.parametrize(("order", "letter"), [("columns", "F"), ("rows", "C")])
def test_run_lengths_become_label_maps_and_pack(folder, tmp_path, order, letter):
    ids = noise(20, 30, high=3)
    rows = [f"a.png,{name},{run_lengths(ids == n, letter)},x" for n, name in ((2, "ship"), (1, "dock"))]
    text = "\n".join(["image,kind,rle,site", rows[0], "sub/é b.png,,,y", rows[1]])
    with pytest.raises(ss.DataError, match=r"line 2 seems to have run lengths.*run_lengths='columns'"):
        sheet(folder, text, label="rle")
    pipe = sheet(folder, text, label="rle", run_lengths=order, run_class="kind")
    assert (pipe.class_names, [s.extras["site"] for s in pipe]) == (("background", "dock", "ship"), ["x", "y"])
    ss.pack(pipe, tmp_path / "shards")
    for source in (pipe, ss.sources.shards(tmp_path / "shards")):
        maps = {sample.key: sample.semantic.tolist() for sample in source.decode()}
        assert maps == {"a.png": ids.tolist(), "sub/é b.png": (0 * ids).tolist()}
    assert np.array_equal(sheet(folder, text, label="rle", run_lengths=order).decode()[0].semantic, ids > 0)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a.png,1,0 5", "line 2 .*from 1"),
        ("a.png,1,50 5 20 5", "line 2 .*past the run before"),
        ("a.png,1,1 5 9", "line 2 .*pairs"),
        ("a.png,0,1 5", "line 2 .*background"),
        ("a.png,1,599 3", "reach pixel 601.*20×30"),
        ("a.png,1,1 5\na.png,2,5 2", "classes 1 and 2 overlap"),
    ],
)
def test_bad_run_lengths_are_named(folder, rows, words):
    with pytest.raises(ss.DataError, match=words):
        sheet(folder, f"image,id,label\n{rows}", run_lengths="columns", run_class="id").decode()[0]


@pytest.mark.parametrize(
    "cell", ["a.xml", "scan.nii.gz", "[1, 2, 3, 4]", '{"x": 1}', "POLYGON ((1 2, 3 4))", "1 5 9", "#REF!"]
)
def test_what_is_no_class_name_does_not_become_one(folder, cell):
    rows = [{"image": "a.png", "label": "cat"}, {"image": "a_mask.png", "label": cell}]
    with pytest.raises(ss.DataError, match=r"row 1 has .* looks like"):
        ss.sources.table(rows, root=folder)
    assert ss.sources.table(rows, root=folder, class_names=[cell, "cat"])[1].label == 0


@pytest.mark.parametrize("cell", ['"1,200.5"', "#DIV/0!", "12 kg", "5%", "-", "\uff12"])
def test_a_cell_that_keeps_numbers_from_being_read_is_named(folder, cell):
    with pytest.warns(ss.DataWarning, match="line 3 has .* the column 'mass' stays text"):
        assert sheet(folder, f"image,mass\na.png,1.5\nb.png,{cell}")[0].extras["mass"] == "1.5"


def test_a_long_cell_is_read_whole(folder):
    assert len(sheet(folder, f'image;note\na.png;"{"x" * 200_000}"')[0].extras["note"]) == 200_000
