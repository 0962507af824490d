"""Every command that takes a run, on PLAED's two kinds."""

import json
import shutil

import numpy as np
import pytest

from arca.cache import ArcaError
from arca.evaluate import Grounder, export, label, report, score_splits, sweep
from arca.extract.annotations import read_annotations
from arca.train import fit
from project import TINY_TUNING
from scenes import SMALL_PLAED

pytestmark = pytest.mark.usefixtures("in_pytorch")


@pytest.fixture(params=["plaed", "plaed-paper"])
def options(request, project):
    tuning = {"settings": TINY_TUNING, "images": project.photos}
    return {"recipe": request.param, "epochs": 2} | ({"settings": SMALL_PLAED} if request.param == "plaed" else tuning)


def test_labels_scores_and_predictions_agree_even_from_an_export(arca, project, options):
    copies = {name: str(shutil.copytree(project.models[name], project.root / "m" / name)) for name in ("detr", "bert")}
    project.extract_grids(detector=copies["detr"], experts=[copies["detr"]], words=copies["bert"])
    run = fit(project.cache, out=project.root / "run", **options)
    labels = label(run, out=project.root / "labels.jsonl")
    by_run, by_file = (score_splits(each, project.cache)["splits"]["val"] for each in (run, labels))
    assert (by_run["mean_iou"], by_run["recall_at_k"]) == (by_file["mean_iou"], None)

    exported = export(run, out=project.root / "exported")
    shutil.rmtree(project.root / "m")
    grounder = Grounder(exported)
    for row in read_annotations([labels]):
        found = grounder(project.photos / row.image, row.text)
        assert found.bbox == pytest.approx(row.bbox, abs=0.5)
        assert found.score == pytest.approx(row.score, abs=0.01)
    photos, phrases = [project.photos / "0.png", project.photos / "1.png"], ["left dog", "a cup", "Left dog!"]
    one_by_one = [[each.bbox for each in grounder(photo, phrases)] for photo in photos]
    in_batches = [[each.bbox for each in found] for found in grounder(photos * 8, phrases)]
    np.testing.assert_allclose(in_batches, one_by_one * 8, atol=0.5)
    result = arca(
        "predict",
        exported,
        project.photos / "0.png",
        "new words",
        "--top=3",
        "--json",
        "--draw",
        project.root / "d.png",
    )
    assert json.loads(result.stdout)[0]["alternatives"] == []


def test_a_report_sets_it_beside_arca_and_a_sweep_ranks_it(project, options):
    runs = (
        fit(project.extract_grids(), out=project.root / "a", epochs=1),
        fit(project.cache, out=project.root / "p", **options),
    )
    page = report(runs, images=project.photos, out=project.root / "report.html").read_text()
    assert "An inexact box" in page
    assert "Attribute prototypes of a" in page
    assert "Attribute prototypes of p" not in page

    result = sweep(
        project.cache, out=project.root / "sweep", vary={"gate": [True, False]}, workers=1, all_splits=True, **options
    )
    assert (result["metrics"], [row["seeds"] for row in result["settings"]]) == (["accuracy"], [1, 1])
    with pytest.raises(ArcaError, match="by accuracy alone"):
        sweep(project.cache, out=project.root / "sweep", rank_by="retrieval", **options)


def test_a_fine_tuned_run_is_told_where_its_photos_went(arca, project):
    run = fit(
        project.extract_grids(),
        out=project.root / "run",
        recipe="plaed-paper",
        settings=TINY_TUNING,
        images=project.photos,
    )
    before = score_splits(run)
    moved = project.photos.rename(project.root / "moved")
    assert "Check --images" in arca("score-splits", run).stderr
    assert json.loads(arca("score-splits", run, "--images", moved, "--json").stdout) == before
