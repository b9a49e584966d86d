"""Values arrive as stored, no frame or band is left out in silence, and a refusal names its cause."""

import gzip
import struct
import sys

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import labelled, noise, save

import streamseg as ss
from streamseg._formats import tiff_windows


def image(path, **options):
    return ss.sources.table([{"image": path}]).decode(**options)[0].image


def refusal(read):
    with pytest.raises(ss.DataError) as caught:
        read()
    return caught.value


def label(root, **options):
    save(root / "images/a.png", noise(6, 8, 3))
    return ss.sources.segmentation(root / "images", root / "labels", **options).decode()[0].semantic


@pytest.mark.parametrize("kind", [2, 3, 5, 6])
@pytest.mark.parametrize("white", [9, 255, 1023, 65535])
def test_pnm(tmp_path, kind, white):
    pixels = noise(5, 7, 3 if kind in (3, 6) else 1, high=white + 1, dtype=">u2" if white > 255 else "u1")
    body = pixels.tobytes() if kind > 3 else " ".join(map(str, pixels.ravel())).encode() + b"\n"
    (path := tmp_path / "a.ppm").write_bytes(data := b"P%d\n# by a tool\n7 5\n%d\n" % (kind, white) + body)
    assert np.array_equal(image(path)[..., : pixels.shape[2]], pixels)
    if kind > 3:
        assert np.array_equal(np.atleast_3d(cv2.imread(path, cv2.IMREAD_UNCHANGED))[..., ::-1], pixels)
    path.write_bytes(data * 2)
    assert refusal(lambda: image(path)).kind == "frames"
    path.write_bytes(data[:-9])
    assert refusal(lambda: image(path)).kind == "unreadable"


DEEP = {
    "a.jpg": lambda pixels: imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=12, subsampling="444"),
    "lossless.jpg": lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
    "a.avif": lambda pixels: imagecodecs.avif_encode(pixels, level=100, bitspersample=12),
    "a.jp2": lambda pixels: imagecodecs.jpeg2k_encode(pixels, bitspersample=12, reversible=True),
}


@pytest.mark.parametrize("name", DEEP)
def test_twelve_bits_are_not_cut(tmp_path, monkeypatch, name):
    pixels = noise(16, 24, 3, high=4096, dtype=np.uint16)
    (tmp_path / name).write_bytes(DEEP[name](pixels))
    assert np.abs(image(tmp_path / name).astype(int) - pixels).max() <= (5 if name == "a.jpg" else 0)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    error = refusal(lambda: image(tmp_path / name))
    assert (error.kind, "imagecodecs" in error.fix) == ("unsupported", True)


@pytest.mark.parametrize(("bits", "greys"), [(8, [0, 255]), (4, range(16)), (4, [0, 255]), (8, range(5))])
def test_a_bmp_with_a_short_grey_palette(tmp_path, bits, greys):
    ids = noise(6, 8, high=len(greys))
    rows = (ids if bits == 8 else ids[:, ::2] << 4 | ids[:, 1::2])[::-1].tobytes()
    head = struct.pack("<IiiHHIIiiII", 40, 8, 6, 1, bits, 0, len(rows), 0, 0, len(greys), 0)
    head += b"".join(bytes([grey, grey, grey, 0]) for grey in greys)
    (path := tmp_path / "labels/a.bmp").parent.mkdir()
    path.write_bytes(b"BM" + struct.pack("<III", 14 + len(head + rows), 0, 14 + len(head)) + head + rows)
    assert np.array_equal(label(tmp_path), ids)
    assert np.array_equal(image(path), cv2.imread(path))


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_a_packed_palette_of_greys_is_never_guessed(tmp_path, name):
    indices, greys = noise(6, 8, high=3), np.uint8([1, 4, 20])
    picture = Image.fromarray(indices)
    picture.putpalette(greys.repeat(3).tolist())
    save(tmp_path / "labels" / name, picture)
    assert "(4, 4, 4): 4" in refusal(lambda: label(tmp_path)).fix
    assert np.array_equal(label(tmp_path, palette={(grey,) * 3: grey for grey in greys.tolist()}), greys[indices])
    assert np.array_equal(label(tmp_path, palette="indices"), indices)


def test_greys_that_are_meant_to_be_seen_leave_the_indices(tmp_path):
    picture = Image.fromarray(indices := noise(6, 8, high=3))
    picture.putpalette([0] * 3 + [128] * 3 + [255] * 3)
    assert np.array_equal(labelled(tmp_path, picture)[0].semantic, indices)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif", "mpo"])
def test_further_frames_are_refused_or_left_on_request(tmp_path, suffix):
    first, *others = (Image.new("RGB", (16, 8), (level, 0, 0)) for level in (30, 130, 230))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    assert refusal(lambda: image(path)).kind == "frames"
    assert np.abs(image(path, frames="first").astype(int) - (30, 0, 0)).max() < 6


def test_a_photos_preview_is_no_frame(tmp_path):
    photo = Image.fromarray(noise(32, 48, 3))
    photo.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[photo.resize((12, 8)), photo.convert("L")])
    assert np.array_equal(image(tmp_path / "a.jpg"), Image.open(tmp_path / "a.jpg"))


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("form", ["after an overview", "marked as pages", "imagej", "truncated"])
def test_tiff_pages_that_hide(tmp_path, monkeypatch, form, windows):
    monkeypatch.setattr(tiff_windows, "_FEWEST_PIXELS", 1 if windows else 10**6)
    pages, path = noise(5, 32, 32), tmp_path / "a.tif"
    if form in ("imagej", "truncated"):
        tifffile.imwrite(path, pages, imagej=form == "imagej", truncate=True, rowsperstrip=8)
    else:
        with tifffile.TiffWriter(path) as file:
            kinds = (0, 1, 0) if form == "after an overview" else (2, 2)
            for page, kind in zip(pages, kinds, strict=False):
                file.write(page[::2, ::2] if kind == 1 else page, subfiletype=kind, tile=(16, 16), metadata=None)
    assert refusal(lambda: image(path)).kind == "frames"
    assert np.array_equal(image(path, frames="first")[..., 0], pages[0])


def test_bands_are_chosen_in_any_format_and_turn_with_the_image(tmp_path):
    exif, pixels = Image.Exif(), noise(6, 8, 4)
    exif[0x0112] = 6
    path = save(tmp_path / "a.png", pixels, exif=exif)
    assert np.array_equal(image(path, bands=[3, 0]), np.rot90(pixels, -1)[..., [3, 0]])
    assert "it has 4" in refusal(lambda: image(path, bands=[4])).problem
    for wrong in ("01", 2, [], [-1], {0, 1}, [0.5]):
        with pytest.raises((TypeError, ValueError), match="bands"):
            image(path, bands=wrong)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("NIfTI", bytes(344) + b"n+1\0"),
        ("gzip", gzip.compress(bytes(344) + b"n+1\0")),
        ("HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
        ("OpenEXR", b"v/1\1\2\0\0\0"),
        ("JPEG XL", imagecodecs.jpegxl_encode(noise(8, 8))),
        ("JPEG-LS", imagecodecs.jpegls_encode(noise(8, 8))),
        ("QOI", imagecodecs.qoi_encode(noise(8, 8, 3))),
        ("Radiance", cv2.imencode(".hdr", noise(8, 8, 3, dtype=np.float32))[1].tobytes()),
        ("PAM", cv2.imencode(".pam", noise(8, 8, 3))[1].tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, data):
    (tmp_path / "a.png").write_bytes(data)
    error = refusal(lambda: image(tmp_path / "a.png"))
    assert (error.kind, name in error.problem, "damaged" in error.problem) == ("unsupported", True, False)


def test_a_tiff_codec_that_no_library_has_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(4, 4))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(34661)
    assert "JBIG" in refusal(lambda: image(tmp_path / "a.tif")).problem
