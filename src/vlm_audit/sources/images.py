"""The one image decoder: any supported file to the 8-bit RGB pixels that a model sees."""

import hashlib
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from PIL import Image, ImageOps, UnidentifiedImageError
from pydicom.misc import is_dicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from vlm_audit.errors import AuditError, require_extra

MAX_PIXELS = 100_000_000
DECODERS = ("pylibjpeg", "libjpeg", "openjpeg")  # the modules of the `dicom` extra
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")


class UnreadableImageError(AuditError):
    """A problem with one file, which a study may choose to skip."""


class Decoded(NamedTuple):
    image: Image.Image
    burned_in: bool  # a DICOM that declares text about the patient in its pixels

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self.image.size).encode() + self.image.tobytes()).hexdigest()[:32]


def decode(path: Path, max_side: int = 1024) -> Decoded:
    """Upright, no longer than `max_side`, and with none of the file's metadata."""
    try:
        image, burned_in = _dicom(path) if is_dicom(path) else (_picture(path), False)
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"{path}: not an image in a supported format") from error
    except AuditError:
        raise
    except Exception as error:  # decoders raise many kinds of error for a damaged file
        raise UnreadableImageError(described(path, error)) from error
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS, reducing_gap=None)
    image.info = {}
    return Decoded(image, burned_in)


def described(path: Path, error: Exception) -> str:
    return f"{path}: {getattr(error, 'strerror', None) or ' '.join(str(error).split())}"


def _check_size(pixels: int, frames: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(f"{pixels:,} pixels is over the limit of {MAX_PIXELS:,}")
    if frames > 1:
        raise ValueError(f"it has {frames} frames, and a case is one image")


def _picture(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        opened = Image.open(path, formats=_FORMATS)
    with opened:
        # A camera's JPEG may carry a preview as a second frame.
        _check_size(opened.width * opened.height, 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1))
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0:
            return _grey(pixels, pixels.min(), pixels.max())
        # These files do not say how many of their bits are used.
        return _grey(pixels, 0, 2 ** max(8, int(pixels.max()).bit_length()) - 1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _dicom(path: Path) -> tuple[Image.Image, bool]:
    data = pydicom.dcmread(path)
    _check_size(data.Rows * data.Columns, int(data.get("NumberOfFrames") or 1))
    burned_in = str(data.get("BurnedInAnnotation", "")).strip().upper() == "YES"
    pixels, kind = _stored_pixels(data), data.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(pixels, data)
        return _grey(colours, 0, 255 if colours.max() < 256 else 65535), burned_in
    if pixels.ndim == 3:
        return _grey(pixels, 0, 2**data.BitsStored - 1), burned_in
    pixels = apply_modality_lut(pixels, data)
    if data.get("VOILUTSequence") or data.get("WindowWidth"):
        # The window's own ends are black and white, whether or not this image reaches them.
        low, high = apply_voi_lut(np.array([-(2**30), 2**30]), data)
        pixels = apply_voi_lut(pixels.round().astype(np.int64) if data.get("VOILUTSequence") else pixels, data)
    else:
        low, high = pixels.min(), pixels.max()
    image = _grey(pixels, low, high)
    return ImageOps.invert(image) if kind == "MONOCHROME1" else image, burned_in


def _stored_pixels(data: pydicom.Dataset) -> np.ndarray:
    if "PixelData" not in data:
        raise ValueError("its pixels are missing or cut short")
    try:
        return data.pixel_array
    except RuntimeError:  # no decoder that is installed could read it
        require_extra("dicom", *DECODERS)
        raise


def _grey(pixels: np.ndarray, low: float, high: float) -> Image.Image:
    if not np.isfinite(pixels).all():
        raise ValueError("some pixels are not numbers")
    scaled = (pixels.astype(np.float64) - float(low)) / (float(high) - float(low) or 1)
    return Image.fromarray(np.round(255 * scaled.clip(0, 1)).astype(np.uint8)).convert("RGB")
