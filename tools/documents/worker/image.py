"""Fits an image to what clients and model APIs accept. Runs in a worker."""

import io
import re

from PIL import ExifTags, Image, ImageOps, ImageStat

from tools.documents.wire import Message, UnreadableError

SIDE = 2000
# Base64 makes four bytes of three, and the result stays under 1,000,000.
_BYTES = 749_000
_PIXELS = 200_000_000
_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")
# Named one by one, since Pillow hands some other formats to outside programs.
_READ = (*_ACCEPTED, "BMP", "TIFF", "ICO", "AVIF")


def fit_image(data: bytes) -> Message:
    image = _open(data)
    # Pillow's name for a camera's JPEG with a preview or depth map after it.
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    frames = 1 if kind == "JPEG" else getattr(image, "n_frames", 1)
    width, height = image.size
    if max(width, height) > SIDE:
        image.draft(None, _within(image.size, SIDE))
    if image.width * image.height > _PIXELS:
        raise UnreadableError(
            f"it is too large: {width}x{height} is over {_PIXELS // 10**6} megapixels. Scale it down or crop it first"
        )
    # Even one that fits is decoded: an API that is sent a broken image rejects the whole conversation.
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    description = f"{kind} image, {width}x{height}{_when_taken(image)}"
    is_plain = kind in _ACCEPTED and frames == 1 and orientation == 1 and image.mode not in ("CMYK", "I;16")
    if is_plain and max(width, height) <= SIDE and len(data) <= _BYTES:
        return Message(f"image/{kind.lower()}", description, data)

    fitted = _in_eight_bits(image)
    fitted.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
    ImageOps.exif_transpose(fitted, in_place=True)
    sent_as, size, encoded = _encode(fitted, is_photo=kind in ("JPEG", "HEIF"))
    if frames > 1:
        description += f", first of {frames} frames"
    if size != (width, height):
        description += f", scaled to {size[0]}x{size[1]}"
    if sent_as != kind:
        description += f", sent as {sent_as}"
    return Message(f"image/{sent_as.lower()}", description, encoded)


def fit_drawing(image: Image.Image, description: str) -> Message:
    """An image that was drawn at a size that fits."""
    sent_as, _, encoded = _encode(image, is_photo=False)
    return Message(f"image/{sent_as.lower()}", description, encoded)


def _open(data: bytes) -> Image.Image:
    formats: tuple[str, ...] = _READ
    if data[4:8] == b"ftyp" and b"avis" not in data[:64] and b"avif" not in data[:64]:
        _add_heif()
        formats = ("HEIF",)
    # Pillow's own limit would count a JPEG's pixels before draft() has cut them.
    Image.MAX_IMAGE_PIXELS = None
    return Image.open(io.BytesIO(data), formats=formats)


def _add_heif() -> None:
    try:
        import pi_heif  # type: ignore[import-untyped]
    except ImportError:
        raise UnreadableError("the library for HEIC images is not available here. Convert it to JPEG first") from None
    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _when_taken(image: Image.Image) -> str:
    """By the camera's clock. The date of the last change, which editors set, is not the photo's."""
    details = image.getexif().get_ifd(ExifTags.IFD.Exif)
    moment = f"{details.get(ExifTags.Base.DateTimeOriginal)} {details.get(ExifTags.Base.OffsetTimeOriginal)}"
    found = re.match(r"([12]\d{3})[:-](\d\d)[:-](\d\d)[ T](\d\d:\d\d:\d\d)\0?( [+-]\d\d:\d\d)?", moment)
    return ", taken {}-{}-{} {}{}".format(*found.groups("")) if found else ""


def _within(size: tuple[int, int], side: int) -> tuple[int, int]:
    return max(1, size[0] * side // max(size)), max(1, size[1] * side // max(size))


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Converting would clip every value over 255 to white.
        values = image.convert("F")
        low, high = (float(value) for value in values.getextrema() if not isinstance(value, tuple))
        low = min(low, 0)
        scale = 255 / ((high - low) or 1)
        return values.point(lambda value: value * scale - low * scale).convert("L")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if mode == image.mode:
        return image
    # The profile describes the old mode.
    image.info.pop("icc_profile", None)
    return image.convert(mode)


def _encode(image: Image.Image, is_photo: bool) -> tuple[str, tuple[int, int], bytes]:
    """Lossless where that fits, which keeps the text in screenshots sharp. Then quality goes before size."""
    if not is_photo and len(encoded := _save(image, "PNG", compress_level=3, icc_profile=None)) <= _BYTES:
        return "PNG", image.size, encoded
    image = _opaque(image)
    while True:
        for quality in (85, 65):
            if len(encoded := _save(image, "JPEG", quality=quality, comment=b"")) <= _BYTES:
                return "JPEG", image.size, encoded
        image = image.resize(_within(image.size, max(image.size) * 3 // 4), Image.Resampling.LANCZOS)


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    # A white drawing would vanish on white.
    is_light = alpha.getbbox() is not None and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 200
    backdrop = Image.new("RGB", image.size, "dimgray" if is_light else "white")
    backdrop.paste(image, mask=alpha)
    return backdrop


def _save(image: Image.Image, kind: str, **options: object) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()
