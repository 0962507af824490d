import os
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from arca.cache import ArcaError, Cache
from arca.extract.annotations import Row
from arca.extract.annotations.true_boxes import align_boxes
from arca.extract.photos.decoding import load_photo
from arca.extract.photos.finding import list_photos, locate_photos
from arca.extract.photos.survey import stamp_photos, survey_photos
from project import features_of, noise_photo


def survey(name, folder, **fields):
    return survey_photos(stamp_photos([Row("", name, "dog", **fields)], folder), folder)[0]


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
    assert survey(name, tmp_path).sizes.tolist() == [[240, 160]]
    assert np.abs(np.array(load_photo(tmp_path / name), float) - np.array(upright)).mean() < 10


def test_a_large_jpeg_is_decoded_small_but_measured_in_full(tmp_path):
    noise_photo(0, (4400, 2400)).save(tmp_path / "large.jpg")
    assert load_photo(tmp_path / "large.jpg").size == (1100, 600)
    assert load_photo(tmp_path / "large.jpg", 1333).size == (2200, 1200)
    assert survey("large.jpg", tmp_path).sizes.tolist() == [[4400, 2400]]


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_pillows_even_beside_a_mistyped_tag(tmp_path, orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "abc"})
    noise_photo(0).save(tmp_path / "clean.jpg", exif=exif)
    # The maker's name becomes the resolution, which should be a number.
    noise_photo(0).save(tmp_path / "odd.jpg", exif=exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a"))
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "clean.jpg"))
    assert np.array_equal(load_photo(tmp_path / "odd.jpg"), expected)
    assert survey("odd.jpg", tmp_path).sizes.tolist() == [list(expected.size)]


def test_odd_photos_are_extracted(project):
    noise_photo(0).save(project.photos / "really-a-gif.jpg", "GIF")
    noise_photo(1, (3000, 1)).save(project.photos / "thin.png")
    noise_photo(2, (1, 1)).save(project.photos / "dot.png")
    noise_photo(3, (8000, 6000)).convert("CMYK").save(project.photos / "large.jpg")
    cache = Cache(project.extract(annotations=[]))
    boxes_xyxy = cache.anchors(cache.photos.ids).boxes_xyxy
    assert len(boxes_xyxy) == 10
    assert ((boxes_xyxy[..., :2] < boxes_xyxy[..., 2:]) & (boxes_xyxy[..., 2:] <= cache.photos.sizes[:, None])).all()


def test_a_phone_photo_is_turned_whatever_its_name_and_a_data_sets_is_not(project):
    stored, exif = noise_photo(0), Image.Exif()
    exif[0x0112] = 6
    stored.save(project.photos / "000000000007.jpg", "PNG", exif=exif)
    stored.transpose(Image.Transpose.ROTATE_270).save(project.photos / "1-upright.png")
    stored.save(project.photos / "2-phone.jpg", "PNG", exif=exif)
    stored.transpose(Image.Transpose.ROTATE_270).save(project.photos / "3-upright.png")
    names = ["000000000007.jpg", "1-upright.png", "2-phone.jpg", "3-upright.png"]
    project.rows = [{"image": name, "text": "dog"} for name in names]
    for key, array in features_of(project.extract()).items():
        assert key == "photo_ids" or np.array_equal(array[::2], array[1::2])
    assert Cache(project.cache).photos.sizes.tolist() == [[64, 96]] * 4

    known, published = Cache(project.cache).photos, Row("", "2-phone.jpg", "dog", published=True)
    assert survey_photos(stamp_photos([published], project.photos), project.photos, known)[0].sizes.tolist() == [
        [96, 64]
    ]


@pytest.mark.parametrize(
    ("name", "published", "found"),
    [
        ("COCO_train2014_000000000072.jpg", True, "linked/train2017/000000000072.jpg"),
        ("000000000009.jpg", False, "train2014/COCO_train2014_000000000009.jpg"),
        ("19579.jpg", True, "19/images/19579.jpg"),
        ("saiapr/19/images/19579.jpg", True, "19/images/19579.jpg"),
        ("b/twin.jpg", True, "trip/b/twin.jpg"),
        ("Trip\\Café.JPG", False, "trip/cafe\u0301.jpg"),
        ("other/000000000009.jpg", False, "other/000000000009.jpg"),
        ("19579.jpg", False, "19579.jpg"),
        ("x" * 300, False, "x" * 300),
    ],
)
def test_photos_are_found_but_never_guessed(photo_tree, name, published, found):
    assert locate_photos([Row("", name, "dog", published=published)], photo_tree)[0].image == found


def test_a_name_that_fits_two_photos_is_refused(photo_tree):
    with pytest.raises(ArcaError, match=r"twin\.jpg: trip/a/twin\.jpg or trip/b/twin\.jpg"):
        locate_photos([Row("", "twin.jpg", "dog", published=True)], photo_tree)
    (photo_tree / "19/000000000009.jpg").write_text("an overlay")
    with pytest.raises(ArcaError, match=r"19/000000000009\.jpg or train2014/"):
        locate_photos([Row("", "COCO_train2014_000000000009.jpg", "dog", published=True)], photo_tree)


def test_a_photo_of_200_megapixels_is_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "phone.jpg")
    assert survey("phone.jpg", tmp_path).sizes.tolist() == [[16320, 12240]]
    assert load_photo(tmp_path / "phone.jpg").getpixel((0, 0)) == (90, 90, 90)
    with pytest.raises(Image.DecompressionBombError):  # the rest of the program keeps Pillow's limit
        Image.open(tmp_path / "phone.jpg")


def save_deep_png(path, values):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2 if values.ndim == 3 else 0, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels) + chunk(b"IEND"))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("kind", ["png", "ppm", "tif", "deflated.tif", "planar.tif"])
def test_a_16_bit_file_is_as_bright_as_the_bits_that_it_uses(tmp_path, bits, mode, kind):
    photo, path = noise_photo(0).convert(mode), tmp_path / f"deep.{kind}"
    values = (np.array(photo) / 255 * (2**bits - 1)).round().astype(np.uint16)
    if kind == "png":
        save_deep_png(path, values)
    elif kind == "ppm":
        path.write_bytes(b"P%d 96 64 65535\n" % (6 if mode == "RGB" else 5) + values.astype(">u2").tobytes())
    elif kind == "planar.tif" and mode == "RGB":
        tifffile.imwrite(path, np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate")
    else:
        tifffile.imwrite(path, values, compression="zlib" if kind != "tif" else None)
    assert np.array_equal(load_photo(path), photo.convert("RGB"))
    # The id differs, so an older cache computes the photo anew.
    assert survey(path.name, tmp_path).ids[0].endswith("-stretched") == (bits < 16)


def test_a_hot_pixel_does_not_darken_the_rest(tmp_path):
    (values := np.full((200, 200), 512, np.uint16))[0, 0] = 65535
    Image.fromarray(values).save(tmp_path / "sensor.png")
    assert load_photo(tmp_path / "sensor.png").getpixel((9, 9)) == (128, 128, 128)


def test_heic_is_read_upright(tmp_path):
    # As stored, it has a red and a blue half side by side.
    shutil.copy(Path(__file__).parents[1] / "support/turned.heic", tmp_path)
    assert survey("turned.heic", tmp_path).sizes.tolist() == [[64, 96]]
    assert load_photo(tmp_path / "turned.heic").getpixel((50, 10)) == pytest.approx((255, 0, 0), abs=10)


def test_a_bare_folder_gives_all_its_photos_and_names_the_rest(tmp_path, caplog, monkeypatch):
    photos = ["a.HEIC", "b.jfif", "c.jp2", "d.ppm"]
    for name in [*photos, "raw.CR2", "notes", ".hidden.jpg", "._a.jpg", ".DS_Store", "locked/e.jpg", ".trash/f.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def scandir(path, unguarded=os.scandir):  # permissions would not stop root
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return unguarded(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert list_photos(tmp_path) == photos
    named = [line.rpartition(": ")[2] for line in caplog.messages[0].splitlines()[1:]]
    assert sorted(named) == [".hidden.jpg", ".trash", "locked", "notes", "raw.CR2"]


def test_namesakes_of_one_length_are_not_taken_for_copies(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "000000000001.jpg").write_text(folder)
    with pytest.raises(ArcaError, match="fit several photos"):
        locate_photos([Row("", "000000000001.jpg", "dog")], tmp_path)


@pytest.fixture
def photo_tree(tmp_path):
    inside = ["train2014/COCO_train2014_000000000009.jpg", "19/images/19579.jpg", "trip/cafe\u0301.jpg"]
    inside += ["trip/a/twin.jpg", "trip/b/twin.jpg", "../elsewhere/train2017/000000000072.jpg"]
    for name in inside:
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).touch()
    (tmp_path / "photos/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/trip/loop").symlink_to(tmp_path / "photos")
    return tmp_path / "photos"


def test_boxes_follow_a_resized_copy_but_not_a_photo_of_another_shape(tmp_path):
    noise_photo(0, (320, 213)).save(tmp_path / "a.jpg")
    rows = [Row("line 1", "a.jpg", "dog", (100, 0, 200, 427), photo_size=size) for size in [(640, 427), (427, 640)]]
    photos, _ = survey_photos(stamp_photos(rows, tmp_path), tmp_path)
    assert align_boxes(rows[:1], photos)[0].bbox == pytest.approx((50, 0, 100, 213))
    with pytest.raises(ArcaError, match=r"line 1: a\.jpg is 320 x 213, and was annotated as 427 x 640"):
        align_boxes(rows, photos)
