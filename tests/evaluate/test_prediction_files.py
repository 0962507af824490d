"""A file of predictions scores the same in any order, and on the photos that it means."""

import itertools

import pytest

from arca.cache import ArcaError
from arca.evaluate import score_splits
from downloads import write_json

RIGHT, WRONG, COCO = [0, 0, 10, 10], [50, 50, 10, 10], "000000000001.jpg"


@pytest.fixture
def accuracy(tmp_path):
    def score(predictions, truth):
        files = [
            write_json(tmp_path / name, [{"image": "a.jpg", "text": "dog", "split": "val"} | row for row in rows])
            for name, rows in [("predictions.json", predictions), ("truth.json", truth)]
        ]
        return score_splits(*files)["splits"]["val"]["accuracy"]

    return score


@pytest.mark.parametrize("occurrences", [1, 2])
def test_of_several_boxes_for_a_phrase_the_best_scored_counts(accuracy, occurrences):
    offered = [{"bbox": RIGHT, "score": 0.9}, {"bbox": WRONG, "score": 0.1}, {"bbox": WRONG, "score": 0.2}]
    truth = [{"bbox": RIGHT}] * occurrences
    assert {accuracy(order, truth) for order in itertools.permutations(offered)} == {100}
    assert {accuracy(order, truth) for order in itertools.permutations(offered[:2])} == {100}
    assert accuracy([*offered, {"bbox": WRONG, "score": 1, "split": "train"}], truth) == 100


@pytest.mark.parametrize("score", [None, 0.5])
def test_a_tie_is_refused_unless_the_boxes_agree(accuracy, score):
    assert accuracy([{"bbox": RIGHT, "score": score}] * 2, [{"bbox": RIGHT}]) == 100
    with pytest.raises(ArcaError, match=r"row 1 and .* row 2 give different boxes"):
        accuracy([{"bbox": RIGHT, "score": score}, {"bbox": WRONG, "score": score}], [{"bbox": RIGHT}])


@pytest.mark.parametrize("names", [(f"a/{COCO}", f"b/{COCO}"), (COCO, f"b/{COCO}"), ("dog.jpg", "DOG.jpg")])
def test_namesakes_are_two_photos(accuracy, names):
    truth = [{"image": name, "bbox": box} for name, box in zip(names, (RIGHT, WRONG), strict=True)]
    assert accuracy(truth[::-1], truth) == 100
    assert accuracy(truth[1:], [row | {"bbox": WRONG} for row in truth]) == 50


def test_a_coco_photo_goes_by_its_number_where_that_is_clear(accuracy):
    a, b = ({"image": f"{folder}/{COCO}", "bbox": RIGHT} for folder in "ab")
    assert accuracy([{"image": f"train2014/COCO_train2014_{COCO}", "bbox": RIGHT}], [a]) == 100
    for prefix in ("", "./", "/data/"):
        offered = [
            {"image": prefix + b["image"], "bbox": WRONG, "score": 1},
            {"image": prefix + a["image"], "bbox": RIGHT},
        ]
        assert accuracy(offered, [a]) == 100
    assert accuracy([a | {"bbox": WRONG, "score": 1}, a | {"image": COCO}], [a | {"image": COCO}]) == 100
    with pytest.raises(ArcaError, match="No row of"):
        accuracy([b], [a])
    assert accuracy([b | {"image": f"photos/b/{COCO}"}], [a, b]) == 50
    with pytest.raises(ArcaError, match="Name it with its folder"):
        accuracy([{"image": COCO, "bbox": RIGHT}], [a, b])


def test_boxes_in_percent_get_no_score(accuracy):
    shares = [[10 * number, 40, 30, 50] for number in range(7)]
    percent, pixels = (
        [{"text": f"dog {box}", "bbox": [each * scale for each in box]} for box in shares] for scale in (1, 6)
    )
    for pair in [(percent, pixels), (pixels, percent)]:
        with pytest.raises(ArcaError, match="look like percent"):
            accuracy(*pair)


def test_hugging_faces_metadata_can_be_the_truth(tmp_path):
    for split, box in [("val", RIGHT), ("test", WRONG)]:
        write_json(tmp_path / "set" / split / "metadata.jsonl", {"file_name": "1.jpg", "text": "dog", "bbox": box})
    rows = [{"image": f"{split}/1.jpg", "text": "dog", "bbox": RIGHT} for split in ("test", "val")]
    scores = score_splits(write_json(tmp_path / "predictions.json", rows), tmp_path / "set")["splits"]
    assert (scores["val"]["accuracy"], scores["test"]["accuracy"]) == (100, 0)
