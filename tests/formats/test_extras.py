"""A missing extra is named."""

import sys
import tomllib
from importlib import import_module

import numpy as np
import pytest
import tifffile
from support import PROJECT

import streamseg as ss
from streamseg._cli.main import main


def cloud(name):
    def read(folder):
        (folder / name).write_bytes(b"LASF" if name.endswith("las") else b"VERSION .7\n")
        ss.sources.point_clouds(folder / name).decode()[0]

    return read


def volume(folder):
    (folder / "a.nii").write_bytes(bytes(400))
    ss.sources.slices(folder)


def lzw_tiff(folder):
    tifffile.imwrite(folder / "a.tif", np.zeros((4, 4), np.float32))
    with tifffile.TiffFile(folder / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(5)
    ss.sources.images(folder).decode()[0]


def data_samples(folder):
    ss.interop.to_mmselfsup(ss.sources.samples([ss.Sample(image=np.zeros((2, 2, 3), np.uint8))]).batch(1)[0])


USES = {
    "las": (["laspy"], cloud("a.las")),
    "geo": (["rasterio"], lambda folder: ss.sources.geojson(folder, folder)),
    "nifti": (["nibabel"], volume),
    "parquet": (["pyarrow"], lambda folder: ss.sources.parquet(folder / "a.parquet")),
    "pcd": (["pypcd4"], cloud("a.pcd")),
    "ray": (["ray"], lambda _: ss.sources.samples([ss.Sample()]).loader(executor="ray")),
    "tiff": ([], lzw_tiff),
    "s3": (["s3fs"], lambda _: ss.sources.images("s3://without-the-extra/images")),
    "http": (["pycurl"], lambda _: ss.sources.images("http://127.0.0.1:1/a.zip")),
    "openmmlab": (["mmengine", "mmengine.structures"], data_samples),
}


def test_every_extra_is_tried():
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert USES.keys() == extras.keys() - {"dev"}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_is_named(extra, tmp_path, monkeypatch):
    modules, use = USES[extra]
    for name in modules:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "streamseg.interop._data_elements", raising=False)
    for protocol in ("s3", "http"):
        monkeypatch.delitem(import_module("fsspec.registry")._registry, protocol, raising=False)
    monkeypatch.setattr("streamseg._formats.tiff._has_imagecodecs", lambda: False)
    with pytest.raises((ImportError, ss.DataError), match=rf"\[{extra}\]") as caught:
        use(tmp_path)
    assert extra == "openmmlab" or "streamseg[" not in str(caught.value)


@pytest.mark.parametrize("command", ["check", "show", "bench"])
def test_the_command_names_it_without_a_traceback(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "laspy", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.las").write_bytes(b"LASF")
    assert main([command, str(tmp_path)]) == 1
    assert "pip install 'laspy[lazrs]'" in "".join(capsys.readouterr())
