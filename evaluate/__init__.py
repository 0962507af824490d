"""Using a run: scores, labels, and a look inside caches and runs."""

from arca.evaluate.inspection import inspect
from arca.evaluate.labelling import label
from arca.evaluate.scoring import ValScores, score_splits

__all__ = ["ValScores", "inspect", "label", "score_splits"]
