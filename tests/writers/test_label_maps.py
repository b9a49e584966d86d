"""Predicted label maps as files, and their scores."""

import io
import os
import signal
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image
from support import noise, save

import streamseg as ss

COLORS = [(0, 0, 0), (200, 9, 9), (9, 9, 200)]
IDS = noise(12, 16, high=3)


def write(pipe, folder, predict=lambda batch: batch.semantic, **options):
    with ss.writers.LabelMaps(pipe, folder, **options) as writer:
        return [whole for batch in pipe for whole in writer.add(batch, predict(batch))]


def keyed(*keys):
    return ss.sources.samples([ss.Sample(key=key, semantic=IDS, image=IDS) for key in keys]).batch(2)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


CODINGS = {
    "plain": (IDS, {"num_classes": 3}),
    "unknown": (IDS, {}),
    "reduced": (IDS, {"num_classes": 2, "reduce_zero_label": True}),
    "binary": (np.uint8(255) * (IDS > 0), {"num_classes": 2, "label_map": {255: 1}}),
    "both": (np.uint8([0, 8, 6])[IDS], {"num_classes": 2, "reduce_zero_label": True, "label_map": {7: 0, 5: 1}}),
    "colors": (np.uint8(COLORS)[IDS], {"palette": COLORS}),
    "reduced colors": (np.uint8(COLORS)[IDS], {"palette": COLORS, "reduce_zero_label": True, "num_classes": 2}),
    "wide": (np.uint16([0, 3, 700])[IDS], {"num_classes": 800}),
}


@pytest.mark.parametrize("name", CODINGS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_the_truth_is_written_as_the_set_stores_it(tmp_path, name, is_packed):
    stored, options = CODINGS[name]
    save(tmp_path / "images/in/a.jpg", noise(12, 16, 3)), save(tmp_path / "labels/in/a.png", stored)
    source = ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", **options)
    pipe = ss.sources.shards(ss.pack(source, tmp_path / "shards")) if is_packed else source
    write(pipe.decode().resize(height=24, width=48).flip().batch(1, stride=32), tmp_path / "out")
    with Image.open(tmp_path / "out/in/a.png") as picture:
        assert np.array_equal(picture.convert("RGB") if stored.ndim == 3 else picture, stored)
    again = ss.sources.segmentation(tmp_path / "images", tmp_path / "out", **options)
    assert np.array_equal(again.decode()[0].semantic, source.decode()[0].semantic)
    write(pipe.decode().batch(1), tmp_path / "ids", stored_ids=False)
    assert np.array_equal(Image.open(tmp_path / "ids/in/a.png"), source.decode()[0].semantic)


def test_the_palette_of_the_sets_files_is_kept(tmp_path):
    save(tmp_path / "images/a.jpg", noise(12, 16, 3))
    (picture := Image.fromarray(IDS)).putpalette(np.uint8(COLORS).tobytes())
    (tmp_path / "labels").mkdir(), picture.save(tmp_path / "labels/a.png")
    source = ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", num_classes=3)
    write(source.decode().tiles(height=8, width=8).batch(2), tmp_path / "out")
    assert np.array_equal(Image.open(tmp_path / "out/a.png").convert("RGB"), np.uint8(COLORS)[IDS])


def test_cityscapes_test_split_gets_label_ids_and_colors(tmp_path):
    save(tmp_path / "leftImg8bit/test/bonn/b_leftImg8bit.png", noise(12, 16, 3))
    logits = torch.nn.functional.one_hot(torch.tensor([0, 13, 18])[IDS.astype(int)], 19).permute(2, 0, 1)[None].half()
    write(ss.sources.cityscapes(tmp_path, "test").decode().batch(1), tmp_path / "out", lambda _: logits)
    picture = Image.open(tmp_path / "out/bonn/b.png")
    assert np.array_equal(picture, np.uint8([7, 26, 33])[IDS])
    assert picture.getpalette()[3 * 26 : 3 * 27] == [0, 0, 142]


def test_real_ade20k_files_come_back(data, tmp_path):
    source = ss.sources.ade20k(data / "ade20k", "validation").take(2)
    for whole in write(source.decode().batch(2), tmp_path):
        truth = Image.open(whole.path.replace("/images/", "/annotations/").replace(".jpg", ".png"))
        assert np.array_equal(Image.open(tmp_path / f"{whole.key}.png"), truth)
    assert len(files(tmp_path)) == 2


def test_keys_stay_inside_the_folder(tmp_path):
    out, beside = tmp_path / "deep/out", str(tmp_path / "beside.jpg")
    write(keyed("../up.JPG", beside, "C:\\x\\..\\y", "v1.2", "./a/.b", "s3://bucket/c?d"), out)
    expected = ["%2E./up", beside[1:-4], "C%3A/x/%2E./y", "v1.2", "a/%2Eb", "s3%3A/bucket/c%3Fd"]
    assert files(tmp_path) == sorted(f"deep/out/{name}.png" for name in expected)
    (out / "link").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="leads out"):
        write(keyed("link/new/a"), out)
    assert not (tmp_path / "new").exists()


def test_an_object_store(tmp_path):
    write(keyed("a/b.jpg"), url := f"memory://{tmp_path.name}")
    assert np.array_equal(Image.open(io.BytesIO(fsspec.filesystem("memory").cat(f"{url}/a/b.png"))), IDS)
    with pytest.raises(FileExistsError):
        write(keyed("a/b.jpg"), url)


def test_no_file_is_lost(tmp_path):
    with pytest.raises(ValueError, match=r"'a\.jpg' and 'A\.tif' would both"):
        write(keyed("a.jpg", "A.tif"), tmp_path, overwrite=True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(keyed("a"), tmp_path, lambda batch: batch.semantic * 0)
    assert np.array_equal(Image.open(tmp_path / "a.png"), IDS)
    write(keyed("a"), tmp_path, lambda batch: batch.semantic > 5, overwrite=True)
    assert not np.any(Image.open(tmp_path / "a.png"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_in_the_middle_of_a_file_leaves_the_old_one(tmp_path):
    import resource

    write(pipe := keyed("a"), tmp_path)
    writer, batch = ss.writers.LabelMaps(pipe, tmp_path, overwrite=True), pipe[0]
    (whole,) = ss.Stitcher(pipe).add(batch, 2 - batch.semantic)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
            writer.write(whole)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert np.array_equal(Image.open(tmp_path / "a.png"), IDS)
    assert [name for name in files(tmp_path) if not name.startswith(".")] == ["a.png"]


@pytest.mark.parametrize(
    ("steps", "predict", "words"),
    [
        (lambda p: p, lambda b: b.semantic + 1, "class 3, which the source lacks"),
        (lambda p: p, lambda b: b.semantic[:, None].float(), "logits > 0"),
        (lambda p: p, lambda b: torch.full((1, 3, 12, 16), torch.nan), "NaN"),
        (lambda p: p, lambda b: b.semantic * 0 + 255, "stored_ids=False"),
        (lambda p: p.center_crop(height=4, width=4), lambda b: torch.zeros(1, 3, 4, 4), "no scores"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, steps, predict, words):
    save(tmp_path / "images/a.jpg", noise(12, 16, 3)), save(tmp_path / "labels/a.png", np.uint8(COLORS)[IDS])
    source = ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", palette=COLORS)
    with pytest.raises(ValueError, match=words):
        write(steps(source.decode()).batch(1), tmp_path / "out", predict)
    assert not (tmp_path / "out").exists()


def test_sets_that_store_their_classes_differently_are_refused(tmp_path):
    save(tmp_path / "images/a.jpg", noise(12, 16, 3)), save(tmp_path / "labels/a.png", IDS)
    folders = tmp_path / "images", tmp_path / "labels"
    both = [ss.sources.segmentation(*folders, num_classes=3, reduce_zero_label=flag) for flag in (False, True)]
    with pytest.raises(ValueError, match="stored_ids=False"):
        ss.writers.LabelMaps(ss.concat(both).decode().batch(1), tmp_path / "out")


def test_the_score_equals_mmsegmentations(mmseg_models, shapes):
    from mmseg.core.evaluation import mean_iou

    metric = pytest.importorskip("torchmetrics.classification").MulticlassJaccardIndex(6, ignore_index=255)
    torch.manual_seed(0)
    net = torch.nn.Conv2d(3, 6, 7, stride=4, padding=3).requires_grad_(False)
    net.bias[5] = -100  # a class that is neither true nor predicted has no IoU
    pipe = shapes.take(5).decode().resize(short=64).normalize()
    model = SimpleNamespace(align_corners=False, encode_decode=lambda x, _: resized(net(x), x.shape[2:]))
    theirs, truths = [], [sample.semantic.copy() for sample in shapes.take(5).decode()]
    for batch in pipe.batch(1):
        meta = [{"ori_shape": (*batch.meta[0].ori_shape, 3), "img_shape": (*batch.meta[0].img_shape, 3)}]
        logits = mmseg_models.EncoderDecoder.whole_inference(model, batch.images.tensors, meta, True)
        theirs.append(logits[0].argmax(0).numpy())
    stitcher = ss.Stitcher(pipe.batch(1))
    for batch in (batch for rank in range(3) for batch in pipe.shard(rank, 3).batch(1)):  # one is a filler
        for whole in stitcher.add(batch, net(batch.images.tensors)):
            metric.update(whole.prediction[None], whole.semantic[None])
    expected = mean_iou(theirs, truths, 6, 255)["IoU"]
    assert np.isnan(expected[5])
    assert 0.01 < float(metric.compute()) == pytest.approx(np.nanmean(expected), abs=1e-6)


def resized(logits, size):
    return torch.nn.functional.interpolate(logits, size, mode="bilinear")
