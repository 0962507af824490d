"""Matches of a known number, which a head that is fitted on noise would not give."""

from dataclasses import replace

import numpy as np

from arca.cache.tables import PADDING
from arca.train.model.arca.head import Arca

PHRASES = ["left dog", "a red cat", "cup"]  # with two matches, none and one
MATCH_SCORES = np.float32([[0, 0], [0.9, 0], [0.9, 0.6]])


def match_by_length(monkeypatch):
    """Have ARCA match as many of its likeliest anchors as a phrase has words, modulo three."""
    predict = Arca.predict

    def predicting(head, examples, sample):
        predictions, counts = predict(head, examples, sample), (sample.tokens != PADDING).sum(1) % 3
        match_scores = np.zeros_like(predictions.probabilities)
        match_scores[:, :2] = MATCH_SCORES[counts]
        return replace(predictions, match_scores=match_scores, presence=np.where(counts, 0.95, 0.1))

    monkeypatch.setattr(Arca, "predict", predicting)
