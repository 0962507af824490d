import dataclasses
import shutil

import numpy as np
import pytest
import torch

import scenes
from arca.cache import ArcaError, Cache
from arca.evaluate import Grounder, label, report, score_splits
from arca.evaluate.evaluator import Evaluator
from arca.evaluate.reports import verdicts
from arca.evaluate.reports.calibration import Calibration
from arca.extract.annotations import read_annotations
from arca.train import fit
from arca.train.runs import Run
from matches import PHRASES, match_by_length
from project import Project

MARKUP = '</script><img src="missing.png" onerror="document.title=1"> {{ 7 * 7 }} zebra'


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, models):
    project = Project(tmp_path_factory.mktemp("report"), models)
    for number in range(6, 18):
        project.add_photo(number, "val")
    project.rows[-1] |= {"text": MARKUP, "dataset": "<i>odd</i>", "split": "test"}
    cache = project.extract()
    return project, [
        fit(cache, out=project.root / name, epochs=2, settings={"relation_encoder": name == "full"})
        for name in ("full", "<b>flat")
    ]


@pytest.fixture
def open_page(browser):
    """Any error on the console, and any request for another file, fails the test."""
    page, troubles = browser.new_page(), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on(
        "request",
        lambda request: (
            request.url.startswith("data:") or request.is_navigation_request() or troubles.append(request.url)
        ),
    )
    yield lambda path: page.goto(path.as_uri()) and page
    assert not troubles


def test_filters_search_and_pages(arca, fitted, open_page, tmp_path):
    project, runs = fitted
    arca("report", *runs, project.cache, "--images", project.photos, "--out", tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    cards, count = page.locator("#gallery figure"), page.locator("#count")
    assert (cards.count(), count.text_content(), cards.first.locator("svg").count()) == (24, "28 of 28", 2)
    page.click("#next")
    assert cards.count() == 4

    page.fill("[name=search]", "CUP the")
    assert (cards.count(), cards.first.locator("mark").text_content()) == (13, "CUP")
    page.fill("[name=search]", "")
    page.select_option("[name=split]", "test")
    assert cards.locator("figcaption").all_text_contents() == [MARKUP]
    page.select_option("[name=split]", "")
    page.select_option("[name=dataset]", "<i>odd</i>")
    assert count.text_content() == "1 of 28"
    page.select_option("[name=dataset]", "")
    page.select_option("[name=verdict]", "No anchor covered the target")
    parts = score_splits(runs[0])["splits"].values()
    assert (
        count.text_content()
        == f"{sum(round(each['expressions'] * (1 - each['recall_at_k'] / 100)) for each in parts)} of 28"
    )
    assert page.title() == "arca: full, <b>flat"
    assert page.locator("i, h1 b, img[onerror]").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_without_boxes_it_shows_the_predictions(fitted, project, open_page, tmp_path, monkeypatch):
    match_by_length(monkeypatch)
    project.rows = [{"image": row["image"], "text": "cup"} for row in project.rows]
    run, cache = fitted[1][0], project.extract()
    page = open_page(report(run, cache, images=project.photos, out=tmp_path / "report.html"))
    page.select_option("[name=order]", "file")
    drawn = page.locator("rect.predicted").first
    expected = read_annotations([label(run, cache, out=tmp_path / "labels.jsonl")])[0].bbox
    assert [float(drawn.get_attribute(name)) for name in ("x", "y", "width", "height")] == pytest.approx(
        expected, abs=1
    )
    assert [page.locator(kind).count() for kind in ("rect.truth", "line.related", "table")] == [0, 12, 0]
    assert page.text_content("strong") == "It was trained on 4 of these photos."


def test_phrases_with_none_or_several_targets_are_judged_by_their_matches(fitted, project, open_page, monkeypatch):
    match_by_length(monkeypatch)
    run, (two, none, one) = fitted[1][0], PHRASES
    pair = [match.bbox for match in Grounder(run)(project.photos / "5.png", two).matches]
    truths = [(two, pair), (two, []), (none, []), (none, pair), (one, pair)]
    project.rows[8:] = [{"image": "5.png", "text": text, "bboxes": boxes, "split": "val"} for text, boxes in truths]
    page = open_page(report(run, project.extract(), images=project.photos, out=project.root / "report.html"))
    page.select_option("[name=order]", "file")
    assert page.locator("#gallery small").all_text_contents() == [
        "Right · scores 0.90, 0.60 · presence 0.95",
        "Found what is not there · no target · scores 0.90, 0.60 · presence 0.95",
        "Right · no target · not found · presence 0.10",
        "Not exactly its targets · not found · presence 0.10",
        "Not exactly its targets · score 0.90 · presence 0.95",
    ]
    assert [page.locator(f"rect.{kind}").count() for kind in ("predicted", "guess", "truth")] == [5, 2, 6]
    assert page.locator("#matches .figure").all_text_contents() == ["50.0", "33.3", "50.0", "66.7"]
    page.select_option("[name=verdict]", "Not found")
    assert page.text_content("#count") == "2 of 5"


def test_calibration_sets_the_score_against_the_accuracy(fitted, open_page, tmp_path):
    found = Calibration.of(np.array([0.2, 0.24, 0.9, 1.0]), np.array([True, False, True, False]))
    assert [each.tolist() for each in found] == [[25, 95], [2, 2], pytest.approx([22, 95]), [50, 50]]
    assert (found.mean_score, found.accuracy, found.error) == pytest.approx((58.5, 50, 36.5))

    project, (run, _) = fitted
    page = open_page(report(run, images=project.photos, splits=["val"], out=tmp_path / "report.html"))
    scores, shown = score_splits(run)["splits"]["val"], page.locator("#calibration .figure").all_text_contents()
    assert list(map(float, shown[:2])) == pytest.approx([scores["mean_score"], scores["accuracy"]], abs=0.06)


def test_misses_are_divided_by_cause(scene_run, tmp_path):
    val = scenes.generate(train=0, val=30)
    val[0].rows[0] = dataclasses.replace(val[0].rows[0], bbox=(0, 0, 400, 200))
    cache = Cache(scenes.write_cache(tmp_path / "cache", val))
    run, cpu = Run(scene_run), torch.device("cpu")
    evaluated = verdicts.EvaluatedRun(Evaluator(run.record, cache, cache.expressions, cpu), run.load_model(cpu))
    expected = [verdicts.UNCOVERED]
    for row in range(1, 60):
        scene = val[row // 2]
        chosen = np.flatnonzero((scene.boxes_xyxy == evaluated.predictions.boxes_xyxy[row]).all(1))[0]
        target = np.flatnonzero((scene.boxes_xyxy == cache.expressions.boxes_xyxy[row]).all(1))[0]
        miss = verdicts.WRONG_ONE if scene.kinds[chosen] == scene.kinds[target] else verdicts.WRONG_CLASS
        expected.append(verdicts.RIGHT if chosen == target else miss)
    assert evaluated.verdicts.tolist() == expected
    assert len(set(expected)) == 4


def test_wrong_photos_and_other_files_are_refused(fitted, tmp_path):
    project, (run, _) = fitted
    photos = shutil.copytree(project.photos, tmp_path / "photos")
    shutil.copy(photos / "0.png", photos / "5.png")
    for options, message in [
        ({"images": tmp_path}, "14 of 14 photos are missing"),
        ({"images": photos}, r"5\.png has changed"),
        ({"out": shutil.copy(project.annotations, tmp_path / "mine.html")}, "is not an earlier report"),
        ({"out": tmp_path / "report.pdf"}, r"should end in \.html"),
    ]:
        with pytest.raises(ArcaError, match=message):
            report(run, **{"images": project.photos, "out": tmp_path / "report.html"} | options)
