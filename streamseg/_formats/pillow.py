"""Every image format that has no fast path."""

import io

import numpy as np
from PIL import Image, UnidentifiedImageError

from streamseg._errors import DataError
from streamseg._formats.picture import ORIENTATION_TAG, Picture, check_size, damaged, exif_orientation, full_palette
from streamseg._formats.unread import codecs, unsupported
from streamseg._storage import DIRECT, Reads
from streamseg._storage.faults import raise_if_outside
from streamseg._typing import Shape

# Named one by one, since some of Pillow's other plugins run programs on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "TIFF", "JPEG2000", "AVIF", "TGA")
_ONE_CHANNEL_MODES = ("1", "L", "P", "I", "F", "I;16", "I;16B", "I;16L")
_ANIMATED = ("GIF", "WEBP", "AVIF")
_AV1_IS_DEEP, _MP_ENTRIES = 0x40, 0xB002


def decode_with_pillow(data: bytes, path: str, max_pixels: int) -> Picture:
    try:
        with _opened(data) as image:
            check_size(path, image.height, image.width, max_pixels)
            is_lossy = image.format in ("JPEG", "MPO", "AVIF") or (image.format == "WEBP" and b"VP8L" not in data)
            picture = _misread_by_pillow(image, data, path) or _to_picture(image)
            is_animated = image.format in _ANIMATED and getattr(image, "is_animated", False)
            return picture._replace(is_lossy=is_lossy, has_more_frames=is_animated, is_repacked=image.format == "GIF")
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        problem = f"it is past the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels that Pillow keeps"
        fix = "if the size is real, raise PIL.Image.MAX_IMAGE_PIXELS"
        raise DataError(path, problem, kind="limit", fix=fix) from error
    except UnidentifiedImageError as error:
        problem = f"expected an image, found a file that starts with {data[:16]!r}"
        raise DataError(path, problem, kind="unreadable", fix="replace it") from error
    except Exception as error:  # plugins raise many types on damaged files
        if str(error).startswith("Unsupported BMP"):
            raise unsupported(path, f"its kind of BMP ({error})") from error
        raise damaged(path, "image", error) from error


def _misread_by_pillow(image: Image.Image, data: bytes, path: str) -> Picture | None:
    """Such a file's picture, from another library."""
    if image.format == "AVIF" and (at := data.find(b"av1C")) >= 0 and data[at + 6] & _AV1_IS_DEEP:
        pixels = np.atleast_3d(codecs(path, "an AVIF of over 8 bits").avif_decode(data, index=0))
        alpha = pixels[..., -1] if pixels.shape[2] in (2, 4) else None
        colors = np.ascontiguousarray(pixels if alpha is None else pixels[..., :-1])
        return Picture(colors, None, exif_orientation(image.info.get("exif", b"")), alpha=alpha)
    if image.format == "BMP" and image.mode in ("1", "L"):  # Pillow takes the depth from the palette's greys
        bits = data[24 if data[14] == 12 else 28]
        if bits != (1 if image.mode == "1" else 8):
            import cv2

            if (greys := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)) is None:
                raise ValueError("OpenCV cannot decode it")
            return Picture(greys[..., None] > 0 if image.mode == "1" else greys[..., None])
    return None


def has_further_views(data: bytes) -> bool:
    """Whether a JPEG's further pictures are frames, as in a stereo pair, and not previews, depth or gain maps."""
    try:
        with _opened(data) as image:
            first = image.size, image.mode
            for number, entry in enumerate(getattr(image, "mpinfo", {}).get(_MP_ENTRIES, ())[1:], 1):
                image.seek(number)
                kind = entry["Attribute"]["MPType"]
                if kind.startswith("Multi-Frame") or ("Thumbnail" not in kind and (image.size, image.mode) == first):
                    return True
    except Exception:  # editors often keep the list, and drop the pictures
        pass
    return False


def _opened(data: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN])


def has_palette(data: bytes) -> bool:
    """From the header alone. True if that cannot tell."""
    try:
        with _opened(data) as image:
            return image.mode in ("P", "PA")
    except Exception:  # a full decode will say what is wrong
        return True


def header_shape(path: str, reads: Reads = DIRECT) -> Shape | None:
    """The upright size of an ordinary JPEG, PNG or BMP, without decoding it."""
    try:
        with reads.open(path) as file, Image.open(file, formats=("JPEG", "PNG", "BMP")) as image:
            is_turned = exif_orientation(image.info.get("exif", b"")) >= 5
            return (image.width, image.height) if is_turned else (image.height, image.width)
    except Exception as error:  # a full decode will say what is wrong
        raise_if_outside(error)
        return None


def _to_picture(image: Image.Image) -> Picture:
    image.load()
    orientation = image.getexif().get(ORIENTATION_TAG, 1)
    palette = full_palette(bytes(image.getpalette() or ())) if image.mode in ("P", "PA") else None
    if image.mode in ("LA", "PA"):
        pixels = np.asarray(image)[..., :1]
    elif image.mode == "1":
        pixels = np.asarray(image.convert("L"))[..., None] > 0  # Pillow's own booleans hold 255
    elif image.mode in _ONE_CHANNEL_MODES:
        pixels = np.asarray(image)[..., None]
    else:
        pixels = np.asarray(image.convert("RGBA"))[..., :3]
    return Picture(
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")),
        palette,
        orientation if isinstance(orientation, int) else 1,
        alpha=np.asarray(image.getchannel("A")) if "A" in image.getbands() else None,
    )
