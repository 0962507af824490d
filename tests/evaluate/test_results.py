"""How a head's raw arrays become `Grounding`s."""

import numpy as np

from arca.evaluate.prediction.results import to_groundings
from arca.train.model.interface import Predictions
from arca.train.runs import Run

CANDIDATES_XYXY = np.tile(np.float32([[0, 0, 10, 10], [20, 0, 40, 10], [50, 0, 80, 10]]), (2, 1, 1))
PROBABILITIES = np.tile(np.float32([0.5, 0.3, 0.2]), (2, 1))


def groundings(predictions, run, **options):
    features = Run(run).record.features
    return list(to_groundings(predictions, ["a cat", "the dogs"], np.array([[0, 2], [0, 2]]), features, **options))


def test_matches_are_none_or_several_and_best_first(scene_run):
    match_scores = np.float32([[0, 0, 0], [0.6, 0, 0.9]])
    predictions = Predictions(CANDIDATES_XYXY, PROBABILITIES, match_scores, np.float32([0.1, 0.95]))
    none, several = (found.to_json() for found in groundings(predictions, scene_run, alternatives=False))
    assert (none["bbox"], none["score"], none["matches"], none["presence"]) == ((0, 0, 10, 10), 0.5, [], 0.1)
    assert [(match["bbox"], match["score"]) for match in several["matches"]] == [
        ((50, 0, 30, 10), 0.9),
        ((0, 0, 10, 10), 0.6),
    ]
    assert (several["bbox"], several["score"], several["presence"]) == ((0, 0, 10, 10), 0.5, 0.95)


def test_a_head_that_cannot_tell_gives_its_best_guess_and_no_presence(scene_run):
    for found in groundings(Predictions.of_best_guesses(CANDIDATES_XYXY, PROBABILITIES), scene_run):
        assert [(match.bbox, match.score) for match in found.matches] == [(found.bbox, found.score)]
        assert found.presence is None
