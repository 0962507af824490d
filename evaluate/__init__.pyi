from .drawing import draw
from .exporting import export
from .findings import Grounding, Thing
from .grounder import Grounder
from .inspection import inspect
from .labelling import label
from .prediction import predict
from .reports import report
from .scoring import ValScores, score_splits
from .sweeps import sweep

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
