import base64
import io
import shutil
import struct
import subprocess
import zlib

import pytest
from PIL import Image

from tests import samples
from tools.base.errors import ToolError


@pytest.fixture
def fit(converter):
    def fit(data):
        sent, description = converter.image(data, "a.png")
        picture = Image.open(io.BytesIO(sent.data))
        assert sent.media_type == picture.get_format_mimetype()
        assert picture.format in ("PNG", "JPEG", "GIF", "WEBP")
        assert max(picture.size) <= 2000
        assert len(base64.b64encode(sent.data)) < 1_000_000
        return picture, description

    return fit


def saved(picture, form, **options):
    data = io.BytesIO()
    picture.save(data, form, **options)
    return data.getvalue()


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP"])
def test_one_that_fits_is_untouched_and_has_its_true_type(converter, form):
    data = samples.image(format=form)
    assert converter.image(data, "a.png") == ((data, f"image/{form.lower()}"), f"a.png: {form} image, 64x48")


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_9600_pixels(fit, form):
    picture, description = fit(samples.image(9600, 2400, form))
    assert picture.size == (2000, 500)
    assert description == f"a.png: {form} image, 9600x2400, scaled to 2000x500"


def test_a_sliver_keeps_a_pixel(fit):
    assert fit(samples.image(1, 30_000))[0].size == (1, 2000)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_noise_is_made_to_fit(fit, mode):
    picture, description = fit(samples.image(2000, 2000, mode=mode, noise=True, compress_level=0))
    assert picture.width > 1000
    assert description.endswith("sent as JPEG")


@pytest.mark.parametrize(("form", "mode"), [("BMP", "P"), ("BMP", "RGB"), ("TIFF", "CMYK"), ("JPEG", "CMYK")])
def test_other_forms_keep_their_colour(fit, form, mode):
    picture, _ = fit(saved(Image.new("RGB", (8, 8), "red").convert(mode), form))
    assert picture.getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=4)


def test_sixteen_bits_are_scaled_not_clipped(fit):
    picture, _ = fit(saved(Image.frombytes("I;16", (3, 1), struct.pack("<3H", 0, 2000, 4000)), "PNG"))
    assert list(picture.tobytes()) == pytest.approx([0, 128, 255], abs=1)


@pytest.mark.parametrize(("form", "width"), [("JPEG", 80), ("JPEG", 4800), ("TIFF", 80), ("PNG", 2400), ("WEBP", 80)])
def test_a_photo_is_turned_upright(fit, form, width):
    photo = Image.new("RGB", (width, width // 2), "blue")
    photo.paste("red", (0, 0, width // 2, width // 2))
    exif = Image.Exif()
    exif[274] = 6
    picture, description = fit(saved(photo, form, exif=exif))
    assert picture.height == 2 * picture.width
    assert picture.getpixel((picture.width - 5, 5)) == pytest.approx((255, 0, 0), abs=9)
    assert 274 not in picture.getexif()
    assert f"image, {width // 2}x{width}" in description


def test_transparency_survives_scaling(fit):
    picture, _ = fit(samples.image(3000, 30, mode="P", colour=0, transparency=0))
    assert picture.getpixel((5, 5))[3] == 0


@pytest.mark.parametrize(("ink", "backdrop"), [("black", 255), ("white", 105)])
def test_a_drawing_stays_visible_when_flattened(fit, ink, backdrop):
    drawing = Image.new("RGBA", (1200, 1200), ink)
    drawing.putalpha(Image.open(io.BytesIO(samples.image(1200, 1200, mode="L", noise=True))))
    drawing.paste((0, 0, 0, 0), (0, 0, 64, 64))
    picture, _ = fit(saved(drawing, "PNG", compress_level=0))
    assert picture.getpixel((8, 8)) == pytest.approx((backdrop,) * 3, abs=3)


def test_an_animation_gives_its_first_frame(fit):
    picture, description = fit(samples.image(format="GIF", append_images=[Image.new("RGB", (64, 48))], save_all=True))
    assert picture.getpixel((0, 0)) == (255, 0, 0)
    assert "first of 2 frames" in description


def test_a_pixel_bomb_is_refused_unread(fit):
    data = samples.image()
    header = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    with pytest.raises(ToolError, match="100000x100000 is over 200 megapixels"):
        fit(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_a_small_damaged_one_is_not_passed_on(fit, form):
    with pytest.raises(ToolError, match="it is damaged,"):
        fit(samples.image(format=form, noise=True)[:1200])


def test_a_photo_says_when_it_was_taken(fit):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: "2024:05:06 07:08:09", 0x9011: "+02:00"})
    assert fit(samples.image(format="JPEG", exif=exif))[1].endswith("64x48, taken 2024-05-06 07:08:09 +02:00")
    exif.get_ifd(0x8769)[0x9003] = "0000:00:00 00:00:00"
    assert "taken" not in fit(samples.image(format="JPEG", exif=exif))[1]


@pytest.mark.skipif(not shutil.which("heif-enc"), reason="needs heif-enc")
def test_heic(fit, tmp_path):
    pytest.importorskip("pi_heif")
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2024:05:06 07:08:09"
    (tmp_path / "a.jpg").write_bytes(samples.image(128, 96, "JPEG", exif=exif))
    subprocess.run(["heif-enc", "a.jpg", "-o", "a.heic"], cwd=tmp_path, check=True, capture_output=True)
    image, notice = fit((tmp_path / "a.heic").read_bytes())
    assert notice.endswith("HEIF image, 128x96, taken 2024-05-06 07:08:09, sent as JPEG")
    red, green, _ = image.getpixel((9, 9))
    assert red > 200 > 50 > green
