"""Decoders against Pillow, OpenCV and tifffile, and on damaged files."""

import contextlib
import io
import re
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import noise, save

import streamseg as ss
from streamseg._formats.images import decode_picture


def encoded(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def png(height, width, color_type, depth, rows):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0))
    packed = zlib.compress(rows)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", packed[:5]) + chunk(b"IDAT", packed[5:]) + chunk(b"IEND", b"")


def by_opencv(data):
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    return pixels[..., None] if pixels.ndim == 2 else pixels[..., 2::-1]


@settings(max_examples=300)
@given(
    st.integers(1, 26), st.integers(1, 70), st.sampled_from([0, 2, 4, 6]), st.sampled_from([8, 16]), st.integers(0, 999)
)
def test_every_png_filter_equals_libpng(height, width, color_type, depth, seed):
    rng = np.random.default_rng(seed)
    rows = noise(height, 1 + width * {0: 1, 2: 3, 4: 2, 6: 4}[color_type] * depth // 8, seed=seed)
    rows *= rng.random(rows.shape) < rng.choice([0.03, 1])  # mostly zero, as in a label map, or not
    rows[:, 0] = rng.choice([0, 1, 2, 3, 4, 4, 4], height)
    data = png(height, width, color_type, depth, rows.tobytes())
    ours = decode_picture(data, "a.png", 10**6).pixels
    assert np.array_equal(ours, by_opencv(data)[..., : ours.shape[2]])


@pytest.mark.skipif(not hasattr(cv2, "IMWRITE_PNG_FILTER"), reason="needs OpenCV 4.11")
def test_paeth_for_all_three_neighbours():
    """The vector form is arranged differently from the standard's, so all 2**24 cases go against libpng."""
    corner, up = np.indices((256, 256), np.uint8).reshape(2, -1)
    for first in range(0, 256, 16):
        # Each pair of rows holds (corner, up) over (left, anything), with four values of left in the channels.
        rows = np.zeros((8, len(up), 2, 4), np.uint8)
        rows[::2, :, 0], rows[::2, :, 1] = corner[:, None], up[:, None]
        rows[1::2, :, 0] = np.arange(first, first + 16).reshape(4, 1, 4)
        data = cv2.imencode(".png", rows.reshape(8, -1, 4), [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_PAETH])[1]
        picture = decode_picture(data.tobytes(), "a.png", 10**7)
        assert np.array_equal(np.dstack([picture.pixels[..., ::-1], picture.alpha]), rows.reshape(8, -1, 4))


def test_every_real_image_equals_another_library(data):
    for sample in ss.sources.images(data / "images").decode(frames="first"):
        if depth := re.search(r"0g0([24])\.png", sample.key):  # Pillow stretches these
            stretched = sample.image[..., 0] * (255 // (2 ** int(depth[1]) - 1))
            assert np.array_equal(stretched, Image.open(sample.path)), sample.key
        elif sample.image.dtype == np.uint8:
            expected = ImageOps.exif_transpose(Image.open(sample.path)).convert("RGBA")
            assert np.array_equal(sample.image, np.asarray(expected)[..., :3]), sample.key
        elif sample.key.endswith(".png"):
            with open(sample.path, "rb") as file:
                assert np.array_equal(sample.image, by_opencv(file.read())[..., : sample.image.shape[2]]), sample.key
        else:
            assert np.array_equal(sample.image, np.atleast_3d(tifffile.imread(sample.path))), sample.key


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_one_exif_policy_for_all_decoders(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.open(save(tmp_path / f"plain.{suffix}", noise(8, 16, 3))).convert("RGB")
    save(tmp_path / "turned" / f"a.{suffix}", noise(8, 16, 3), exif=exif)
    source = ss.sources.images(tmp_path / "turned")
    assert np.array_equal(source.decode(exif="ignore")[0].image, stored)
    stored.getexif()[0x0112] = orientation
    assert np.array_equal(source.decode()[0].image, ImageOps.exif_transpose(stored))


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("bands", "dtype"), [(5, np.uint16), (4, np.uint8), (2, np.float32), (3, np.int16)])
def test_tiffs_keep_their_depth_and_bands(tmp_path, bands, dtype, planar):
    pixels = noise(6, 7, bands, high=30000, dtype=dtype)
    stored, layout = (pixels.transpose(2, 0, 1), "separate") if planar else (pixels, "contig")
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=layout)
    image = ss.sources.images(tmp_path).decode()[0].image
    assert image.dtype == dtype
    assert np.array_equal(image, pixels)


def test_a_stack_of_tiff_pages_is_not_cut_to_its_first(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 6, 7), photometric="minisblack")
    with pytest.raises(ss.DataError, match="stack of pages"):
        ss.sources.images(tmp_path).decode()[0]


def test_the_extension_may_lie(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(noise(4, 5, 3), "PNG"))
    assert np.array_equal(ss.sources.images(tmp_path).decode()[0].image, noise(4, 5, 3))


def test_a_jpeg_with_stray_bytes_between_segments_reads_like_a_clean_one():
    clean = encoded(noise(16, 16, 3), "JPEG")
    odd = clean.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1)
    assert np.array_equal(decode_picture(odd, "a", 999).pixels, decode_picture(clean, "a", 999).pixels)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
@pytest.mark.parametrize("share", [0, 0.001, 0.02, 0.5, 0.95])
def test_a_file_cut_short_is_an_error_that_names_it(tmp_path, kind, share):
    whole = encoded(noise(64, 64, 3), kind)
    (tmp_path / "cut.jpg").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(ss.DataError, match=r"cut\.jpg") as caught:
        ss.sources.images(tmp_path).decode()[0]
    assert caught.value.path == str(tmp_path / "cut.jpg")


def test_a_jpeg_that_ends_early_but_properly_is_not_filled_with_grey():
    whole = encoded(noise(64, 64, 3), "JPEG")
    for data in (whole, whole.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1)):
        with pytest.raises(ss.DataError, match="damaged"):
            decode_picture(data[: len(data) // 2] + b"\xff\xd9", "a.jpg", 10**6)


def test_no_changed_bit_in_a_png_changes_a_label_in_silence():
    labels = noise(6, 6, high=4)
    whole = encoded(labels, "PNG")
    for at in range(len(whole)):
        with contextlib.suppress(ss.DataError):
            damaged = whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
            assert np.array_equal(decode_picture(damaged, "a.png", 10**6).pixels[..., 0], labels)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (png(10**5, 10**5, 0, 8, b"\0\0"), "past the limit"),
        (png(2, 1, 0, 8, b"\0\0"), "do not fill"),
        (png(1, 1, 0, 8, bytes(10**7)), "do not fill"),
        (png(1, 1, 0, 8, b"\x09\0"), "unknown filter"),
        (png(0, 1, 0, 8, b""), "height 0"),
        (b"version https://git-lfs.github.com/spec/v1", "starts with b'version"),
    ],
    ids=range(6),
)
def test_lying_headers_are_refused(data, message):
    with pytest.raises(ss.DataError, match=message):
        decode_picture(data, "a.png", 500_000_000)
