"""Using a run: scores, labels, sweeps, and a look inside caches and runs."""

from arca.evaluate.inspection import inspect
from arca.evaluate.labelling import label
from arca.evaluate.scoring import ValScores, score_splits
from arca.evaluate.sweeps import sweep

__all__ = ["ValScores", "inspect", "label", "score_splits", "sweep"]
