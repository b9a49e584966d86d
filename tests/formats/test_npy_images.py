import numpy as np
import pytest
from support import noise, save

import streamseg as ss

BANDS = noise(20, 30, 6, high=4000, dtype=np.uint16)


def saved(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


@pytest.mark.parametrize("array", [BANDS, BANDS.astype(">f4"), np.asfortranarray(BANDS), BANDS[..., 0]])
def test_a_folder_without_pictures_gives_its_arrays(tmp_path, array):
    saved(tmp_path / "images/cat/a.npy", array), saved(tmp_path / "labels/cat/a.npy", BANDS[..., 0] % 3)
    saved(tmp_path / "both/a.npy", array), saved(tmp_path / "both/a_mask.npy", BANDS[..., 0] % 3)
    images, sources = tmp_path / "images", ss.sources
    for source in (
        sources.images(images),
        sources.classification(images),
        sources.segmentation(images, tmp_path / "labels"),
        sources.segmentation(tmp_path / "both", tmp_path / "both", label_suffix="_mask.npy"),
        sources.table([{"image": "cat/a.npy"}], root=images),
    ):
        assert len(source) == 1
        assert np.array_equal(source.decode()[0].image, np.atleast_3d(array))
        assert len(source.tiles(height=10, width=10).decode()) == 6


def test_arrays_beside_pictures_are_no_images(tmp_path):
    saved(tmp_path / "a_depth.npy", BANDS), save(tmp_path / "a.png", noise(4, 4))
    assert [sample.key for sample in ss.sources.images(tmp_path)] == ["a.png"]


def test_channels_first_is_refused(tmp_path):
    saved(tmp_path / "a.npy", np.moveaxis(BANDS, -1, 0))
    with pytest.raises(ss.DataError, match=r"a\.npy.*\(6, 20, 30\).*moveaxis"):
        ss.sources.images(tmp_path).decode()[0]
