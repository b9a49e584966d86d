"""Files that may be sound, but that no reader here takes."""

import re
from types import ModuleType

from streamseg._errors import DataError, missing_extra, without_fix

_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "NIfTI": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
    "NRRD": rb"NRRD0",
    "MetaImage": rb"ObjectType ?=",
    "MRC": rb".{208}MAP ",
    "FITS": rb"SIMPLE  =",
    "HDF": rb"\x89HDF|\x0e\x03\x13\x01",
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "MATLAB": rb"MATLAB \d",
    "NITF": rb"NITF0",
    "ERDAS Imagine": rb"EHFA_HEADER",
    "Zeiss CZI": rb"ZISRAWFILE",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "PAM": rb"P7\s",
    "colour PFM": rb"PF\s",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc",
    "JPEG-LS": rb"\xff\xd8\xff(\xf7|\xe8..SPIFF)",
    "HEIC": rb".{4}ftyp(he[iv][cxms]|m[is]f1(?!.{0,32}avi[fs]))",
    "camera raw": rb"II\*\0.{4}CR|.{4}ftypcrx|FUJIFILMCCD|IIR[OS]|IIU\0",
    "video": rb".{4}ftyp(iso|mp4|qt|M4V)|RIFF.{4}AVI |\x1a\x45\xdf\xa3",
    "Photoshop": rb"8BPS",
    "GIMP": rb"gimp xcf",
    "QOI": rb"qoif",
    "DDS": rb"DDS ",
    "PDF": rb"%PDF-",
    "SVG": rb"(<\?xml.{0,300})?<svg",
    "zip or .npz": rb"PK\x03\x04",
    "gzip (as .nii.gz is)": rb"\x1f\x8b\x08",
}


def format_name(data: bytes) -> str | None:
    """From the first 400 bytes of a file."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


def refuse_by_name(data: bytes, path: str) -> None:
    if name := format_name(data):
        error = unsupported(path, f"its format, {name},")
        if name == "NIfTI" or path.lower().endswith(".nii.gz"):
            raise DataError(path, without_fix(error.problem, error.fix), kind=error.kind, fix="use sources.slices")
        raise error


def unsupported(path: str, what: str) -> DataError:
    fix = "convert it to PNG or a plain TIFF, or read it in a map of your own"
    return DataError(path, f"{what} is not one that decode reads", kind="unsupported", fix=fix)


def needs_codecs(path: str, what: str) -> DataError:
    return DataError(path, f"{what} needs imagecodecs", kind="unsupported", fix=missing_extra("imagecodecs", "tiff"))


def codecs(path: str, what: str) -> ModuleType:
    try:
        import imagecodecs
    except ImportError:
        raise needs_codecs(path, what) from None
    return imagecodecs
