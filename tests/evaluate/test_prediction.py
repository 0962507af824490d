import dataclasses
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor, ImageDraw

from arca.cache import ArcaError
from arca.evaluate import Detection, Grounder, draw, export, label, predict
from arca.evaluate.prediction.drawing import PALETTE
from arca.extract.annotations import read_annotations
from arca.extract.jobs.encoder import PhotoEncoder
from arca.train import fit
from arca.train.runs import Run
from project import Project, noise_photo


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Extraction gives each photo one thread. With as many here, even the rounding is the same."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, models):
    """A project whose cache is gone, with its run and its labels."""
    project = Project(tmp_path_factory.mktemp("fitted"), models)
    run = fit(project.extract(), out=project.root / "run", epochs=2, settings={"train_words": True})
    labels = read_annotations([label(run, out=project.root / "labels.jsonl")])
    shutil.rmtree(project.cache)
    return project, run, labels


@pytest.fixture(scope="module")
def grounder(fitted):
    return Grounder(fitted[1], device="cpu")


def matching(found, *boxes):
    """The same answer with these matches, or with its best guess as the one match."""
    return dataclasses.replace(found, matches=tuple(Detection(bbox, 0.9, None) for bbox in boxes or [found.bbox]))


def test_it_picks_what_label_picks(fitted, grounder):
    project, _, labels = fitted
    found = [grounder(project.photos / row.image, row.text) for row in labels]
    assert [each.bbox for each in found] == [row.bbox for row in labels]
    assert [each.score for each in found] == pytest.approx([row.score for row in labels], abs=2e-4)


def test_a_photo_in_any_form_gives_the_same_and_is_encoded_once(grounder, tmp_path, monkeypatch):
    encoded, encode = [], PhotoEncoder.__call__
    monkeypatch.setattr(PhotoEncoder, "__call__", lambda *arguments: encoded.append(1) or encode(*arguments))
    upright, exif, path = noise_photo(20), Image.Exif(), tmp_path / "phone.png"
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    forms = [path, str(path), Image.open(path), upright, np.array(upright), np.array(upright) / 255]
    assert len({grounder(photo, "an unseen aardvark") for photo in forms}) == 1
    assert len(encoded) == 2  # the file, and then the pixels

    before = grounder(path, "dog")
    noise_photo(21).save(path)
    assert grounder(path, "dog") != before


def test_a_grounding_has_its_subject_its_partner_and_its_alternatives(grounder):
    (found,) = grounder(noise_photo(0), ["On the left: a  BIG Dog, near the cup"])
    scores = [found.score, *(each.score for each in found.alternatives)]
    assert (found.subject, found.class_name in ("cat", "dog", "cup")) == ("BIG Dog", True)
    assert found.related in found.alternatives
    assert scores == sorted(scores, reverse=True)
    assert 0 <= scores[-1] < scores[0] <= 1


def test_json_has_its_documented_keys(grounder):
    found = grounder(noise_photo(0), "left dog")
    entry, box_keys = found.to_json(top=2), ["bbox", "score", "class_name"]
    explanations = ["subject_span", "related", "alternatives", "subject", "unknown_words"]
    assert (list(entry), found.mask) == (["text", *box_keys, "matches", "presence", *explanations], None)
    assert [list(box) for box in (entry["related"], *entry["alternatives"])] == [box_keys, box_keys]


@pytest.mark.parametrize(
    ("photo", "phrase", "message"),
    [
        ("nowhere.jpg", "dog", "nowhere.jpg: No such file"),
        (np.zeros((3, 60, 80), np.uint8), "dog", "height x width x 3.*3 x 60 x 80"),
        (np.full((60, 80, 3), 255.0), "dog", "floats from 0 to 1"),
        (noise_photo(0), "?!", "has no word"),
        (noise_photo(0), "caf\udce9 dog", "not UTF-8"),
        (None, "dog", "a path, bytes, an open file, a PIL image or an array"),
    ],
)
def test_a_mistake_is_named(grounder, photo, phrase, message):
    with pytest.raises(ArcaError, match=message):
        grounder(photo, phrase)


@pytest.mark.parametrize("size", [(96, 64), (4000, 3000), (900, 3)])
def test_the_box_is_drawn_where_it_is(grounder, size):
    photo = grounder.encode(noise_photo(0, size))
    found = matching(grounder(photo, "dog " * 40))
    drawing = draw(photo, [found])
    x, y, w, h = np.array(found.bbox) * np.tile(np.divide(drawing.size, size), 2)
    assert drawing.getpixel((int(x + w - 2), int(y + h - 1))) == Image.new("RGB", (1, 1), PALETTE[0]).getpixel((0, 0))


def test_phrases_with_one_box_both_show(grounder):
    photo = grounder.encode(noise_photo(0))
    found = matching(grounder(photo, "左边的狗"), (10, 20, 60, 40))
    row = np.array(draw(photo, [found, found]))[400, 80:88].tolist()
    assert [list(ImageColor.getrgb(colour)) in row for colour in PALETTE[:3]] == [True, True, False]


def test_a_drawing_has_every_match_and_says_where_there_is_none(grounder, monkeypatch):
    photo, colour, captions = grounder.encode(noise_photo(0)), ImageColor.getrgb(PALETTE[0]), []
    monkeypatch.setattr(ImageDraw.ImageDraw, "multiline_text", lambda pen, place, text, *_: captions.append(text))
    dogs = matching(grounder(photo, "dogs"), (10, 20, 20, 40), (50, 20, 20, 40))
    nothing = dataclasses.replace(grounder(photo, "a lion"), matches=())
    drawing = draw(photo, [dogs, nothing])
    assert [drawing.getpixel((x, 400)) == colour for x in (81, 160, 401)] == [True, False, True]
    assert sorted(captions) == ["a lion: not found", "dogs  90%", "dogs  90%"]
    assert not (np.array(drawing)[40:] == ImageColor.getrgb(PALETTE[1])).all(2).any()


def test_the_command_prints_and_draws_but_replaces_no_photo(arca, fitted, tmp_path):
    project, run, labels = fitted
    command = "predict", run, project.photos / "0.png", "left dog", "[red]cup", "--top", 2
    first, _ = json.loads(arca(*command, "--json", "--draw", tmp_path / "drawn.jpg").stdout)
    assert (first["text"], tuple(first["bbox"]), len(first["alternatives"])) == ("left dog", labels[0].bbox, 1)
    assert "[red]cup" in arca(*command, "--draw", tmp_path / "drawn.jpg").stdout
    assert "is not an earlier drawing" in arca(*command, "--draw", project.photos / "1.png").stderr


@pytest.mark.parametrize("kind", ["folders", "files"])
def test_an_export_needs_nothing_else(request, project, tmp_path, kind):
    originals = tmp_path / "originals"
    options = {"experts": [str(shutil.copytree(project.models["dinov2"], originals / "expert"))]}
    if kind == "folders":
        copies = {"detector": "detr", "words": "bert"}
        options |= {key: str(shutil.copytree(project.models[name], originals / name)) for key, name in copies.items()}
    else:
        request.getfixturevalue("parser_model")
        (originals / "glove.txt").write_text("left 1 2 4\ndog 3 1 0\n")
        options |= {"words": str(originals / "glove.txt"), "spans": "parser"}
    run = fit(project.extract(**options), out=originals / "run", epochs=1)
    question = project.photos / "0.png", ["the left dog sleeps"]
    expected, exported = predict(run, *question), export(run, out=tmp_path / "export")
    with pytest.raises(ArcaError, match="export exists"):
        export(run, out=exported)
    shutil.rmtree(originals)
    request.getfixturevalue("monkeypatch").setattr("arca.extract.text.spans.PARSER_MODEL", "not_installed")
    assert predict(export(exported, out=tmp_path / "again").rename(tmp_path / "moved"), *question) == expected


def test_threads_that_share_a_grounder_each_get_their_own_photo(fitted, grounder):
    paths = sorted(fitted[0].photos.iterdir())
    photos = [*paths, *map(Image.open, paths), *(np.array(Image.open(path)) for path in paths)]
    expected, interval = [grounder(photo, "left dog") for photo in photos], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda photo: grounder(photo, "left dog"), photos * 8)) == expected * 8
    finally:
        sys.setswitchinterval(interval)


def test_a_phone_photos_path_and_image_agree_whatever_its_name(grounder, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_photo(0, (2400, 1600)).save(path := tmp_path / "000000123456.jpg", exif=exif)
    by_path = grounder.encode(path)
    grounder.encode(noise_photo(1))
    by_image = grounder.encode(image := Image.open(path))
    assert by_path.size == by_image.size == (1600, 2400)
    assert grounder(by_path, "dog") == grounder(by_image, "dog")
    image.load()
    assert grounder.encode(image).size == (1600, 2400)


def test_a_truncated_or_closed_image_is_a_users_mistake(grounder):
    noise_photo(0, (300, 200)).save(content := BytesIO(), "JPEG")
    (closed := Image.open(BytesIO(content.getvalue()))).close()
    for image in (Image.open(BytesIO(content.getvalue()[:1500])), closed, Image.new("RGB", (0, 0))):
        with pytest.raises(ArcaError, match="The image"):
            grounder(image, "dog")


def test_the_anchors_that_the_filter_drops_are_in_order_too(fitted, tmp_path):
    def alternatives(passing):
        run = Run(shutil.copytree(fitted[1], tmp_path / str(passing)))
        recipe = run.record.recipe.changed({"inference_top_k": passing})
        run.record.model_copy(update={"recipe": recipe}).write(run.path)
        grounder = Grounder(run.path)
        return [
            [each.bbox for each in (found, *found.alternatives)]
            for path in sorted(fitted[0].photos.iterdir())
            for found in [grounder(path, "left dog")]
        ]

    for (best, *rest), unfiltered in zip(alternatives(1), alternatives(5), strict=True):
        unfiltered.remove(best)
        assert rest == unfiltered
