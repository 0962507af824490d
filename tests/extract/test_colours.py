import numpy as np
import pytest
from PIL import Image

from arca.cache.tables import COLOURS, REGIONS
from arca.extract.photos.colours import colour_shares

CSS = {"brown": "saddlebrown", "orange": "darkorange", "pink": "hotpink", "purple": "darkviolet"}


@pytest.mark.parametrize("colour", COLOURS)
def test_each_colour_has_its_name(colour):
    shares = colour_shares(Image.new("RGB", (40, 30), CSS.get(colour, colour)), np.array([[0.1, 0.1, 0.9, 0.9]]))
    assert shares[0, :, COLOURS.index(colour)].min() > 0.7


def test_a_standing_person_has_a_head_a_torso_and_legs():
    photo = Image.new("RGB", (600, 300), "green")
    for colour, (top, bottom) in {"yellow": (0, 55), "red": (55, 155), "blue": (155, 300)}.items():
        photo.paste(colour, (420, top, 480, bottom))
    shares = colour_shares(photo, np.array([[400 / 600, 0, 500 / 600, 1]]))[0]
    named = {region: COLOURS[share.argmax()] for region, share in zip(REGIONS, shares, strict=True)}
    assert named.items() >= {"head": "yellow", "torso": "red", "legs": "blue"}.items()
