from .inspection import inspect
from .labels.command import label
from .prediction.command import predict
from .prediction.drawing import draw
from .prediction.export import export
from .prediction.grounder import Grounder
from .prediction.results import Grounding, Thing
from .reports import report
from .scoring.command import score_splits
from .scoring.validation import ValScores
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
