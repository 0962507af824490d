"""Using a run: predictions, scores, labels, reports and sweeps, and a look inside caches and runs."""

from arca.evaluate.drawing import draw
from arca.evaluate.exporting import export
from arca.evaluate.findings import Grounding, Thing
from arca.evaluate.grounder import Grounder
from arca.evaluate.inspection import inspect
from arca.evaluate.labelling import label
from arca.evaluate.prediction import predict
from arca.evaluate.reports import report
from arca.evaluate.scoring import ValScores, score_splits
from arca.evaluate.sweeps import sweep

__all__ = [
    "Grounder",
    "Grounding",
    "Thing",
    "ValScores",
    "draw",
    "export",
    "inspect",
    "label",
    "predict",
    "report",
    "score_splits",
    "sweep",
]
