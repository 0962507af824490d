import numpy as np
import pytest
from PIL import Image, ImageOps

from arca.extract.photos import load_photo, survey_photos
from project import noise_photo


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (8, 8), 100), (100, 100, 100)),
        ("deep.png", Image.new("I;16", (8, 8), 100 * 257), (100, 100, 100)),
        ("float.tif", Image.new("F", (8, 8), 0.2), (51, 51, 51)),
        ("print.tif", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", (8, 8), (0, 0, 255)), (0, 0, 255)),
    ],
)
def test_every_mode_becomes_the_colour_that_a_viewer_shows(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert load_photo(tmp_path / name).getpixel((4, 4)) == colour


@pytest.mark.parametrize("name", ["phone.jpg", "phone.png", "phone.tif", "phone.webp", "phone.avif"])
def test_a_turned_photo_is_measured_and_decoded_upright(tmp_path, name):
    upright, exif = noise_photo(0, (240, 160)), Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
    assert survey_photos({name: ""}, tmp_path).sizes.tolist() == [[240, 160]]
    assert np.abs(np.array(load_photo(tmp_path / name), float) - np.array(upright)).mean() < 10


def test_a_large_jpeg_is_decoded_small_but_measured_in_full(tmp_path):
    noise_photo(0, (4400, 2400)).save(tmp_path / "large.jpg")
    assert load_photo(tmp_path / "large.jpg").size == (1100, 600)
    assert load_photo(tmp_path / "large.jpg", 1333).size == (2200, 1200)
    assert survey_photos({"large.jpg": ""}, tmp_path).sizes.tolist() == [[4400, 2400]]


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_pillows_even_beside_a_mistyped_tag(tmp_path, orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "abc"})
    noise_photo(0).save(tmp_path / "clean.jpg", exif=exif)
    # The maker's name becomes the resolution, which should be a number.
    noise_photo(0).save(tmp_path / "odd.jpg", exif=exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a"))
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "clean.jpg"))
    assert np.array_equal(load_photo(tmp_path / "odd.jpg"), expected)
    assert survey_photos({"odd.jpg": ""}, tmp_path).sizes.tolist() == [list(expected.size)]
