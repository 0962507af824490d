import numpy as np
import pytest

from arca.cache import ArcaError
from arca.cache.boxes import xywh_to_xyxy
from arca.extract.annotations.true_boxes import require_pixels
from project import noise_photo

SHARES_XYXY = np.array([[0.1, 0.2, 0.5, 0.9], [0.4, 0.1, 0.95, 0.6], [0.3, 0.3, 0.6, 0.7], [0, 0.5, 0.3, 1]])
SHARES_XYXY = np.concatenate([SHARES_XYXY, 0.9 * SHARES_XYXY])


@pytest.mark.parametrize(("scale", "size", "unit"), [(100, (640, 480), "percent"), (1000, (4032, 3024), "thousandths")])
def test_shares_of_the_photo_are_told_from_pixels(scale, size, unit):
    sizes = np.tile(size, (8, 1))
    with pytest.raises(ArcaError, match=f"rows.csv look like {unit}"):
        require_pixels(scale * SHARES_XYXY, sizes, "rows.csv")
    require_pixels(SHARES_XYXY * np.tile(size, 2), sizes, "pixels")
    require_pixels(scale * SHARES_XYXY, np.full((8, 2), 1.2 * scale), "small photos")
    require_pixels(scale * SHARES_XYXY[[0, 1, 2, 3] * 2], sizes, "too few to tell")


def test_so_are_corners_in_percent_and_many_thousandths_on_small_photos():
    with pytest.raises(ArcaError, match="percent"):
        require_pixels(xywh_to_xyxy(100 * SHARES_XYXY), np.tile((640, 480), (8, 1)), "corners")
    many = np.sort(np.random.default_rng(0).random((200, 2, 2)), 1).reshape(-1, 4)
    with pytest.raises(ArcaError, match="thousandths"):
        require_pixels(1000 * many, np.tile((1280, 960), (200, 1)), "many")
    require_pixels(900 * many, np.tile((1280, 960), (200, 1)), "a fixed camera")


def test_one_split_in_percent_stops_the_extraction(project):
    for number in range(6):
        noise_photo(number, (1600, 1200)).save(project.photos / f"{number}.png")
    project.rows[0]["bbox"] = [300, 200, 100, 100]
    for row, (x1, y1, x2, y2) in zip(project.rows[8:], 100 * SHARES_XYXY[:4], strict=True):
        row["bbox"] = [x1, y1, x2 - x1, y2 - y1]
    with pytest.raises(ArcaError, match=r"the split 'val' of .*rows\.jsonl look like percent"):
        project.extract()
