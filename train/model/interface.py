"""What the loop, scoring and `Grounder` know of a model. ARCA and PLAED each implement `Method` and `Head`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from arca.cache import Cache
from arca.cache.settings import FeatureSettings
from arca.cache.tables import NO_CLASS, Expressions, Table
from arca.extract.runtime.devices import fast_precision
from arca.extract.runtime.ranks import Ranks
from arca.train.data.examples import EncodedRows, Examples, InputWidths, Sample, in_batches
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.optimizer import ParameterGroup
from arca.train.recipes import Recipe

if TYPE_CHECKING:
    from arca.train.extensions import Extension


@dataclass(frozen=True)
class Predictions(Table):
    """A head's candidate boxes for each of B phrases, likeliest first. ARCA has K of them, and PLAED one."""

    candidates_xyxy: np.ndarray  # [B, candidates, 4]
    probabilities: np.ndarray  # [B, candidates] that each is right as the single guess
    match_scores: np.ndarray  # [B, candidates] the probability that each match is right, and 0 for other candidates
    presence: np.ndarray  # [B] the probability that anything fits; NaN from a head that has not learned to tell

    @classmethod
    def of_best_guesses(cls, candidates_xyxy: np.ndarray, probabilities: np.ndarray, **more: np.ndarray) -> Self:
        """Give the answers of a head that knows only its best guess, which is then each phrase's one match."""
        match_scores = np.zeros_like(probabilities)
        match_scores[:, 0] = probabilities[:, 0].clip(min=np.finfo(np.float32).tiny)
        return cls(candidates_xyxy, probabilities, match_scores, np.full(len(probabilities), np.nan), **more)

    @property
    def boxes_xyxy(self) -> np.ndarray:
        return self.candidates_xyxy[:, 0]

    @property
    def is_match(self) -> np.ndarray:
        """Whether each of [B, candidates] is one of the things that its phrase refers to."""
        return self.match_scores > 0

    @property
    def best_classes(self) -> np.ndarray:
        """The detector's class for each row's best candidate."""
        return np.full(len(self), NO_CLASS)

    def class_names(self, row: int, names: Sequence[str]) -> list[str | None]:
        """The detector's name for each of a row's candidates, where it has one."""
        return [None] * self.probabilities.shape[1]

    def partner(self, row: int) -> int | None:
        """The candidate with which a row's best one has its strongest relation, if the head has relations."""
        return None


class Head(nn.Module, ABC):
    """The part of a model that is trained."""

    recipe: Any
    widths: InputWidths

    @abstractmethod
    def losses(self, share: Any, whole: Any, ranks: Ranks, progress: float) -> dict[str, Tensor]:
        """Compute the terms of the whole batch's loss, of which this rank encodes a `share`. See `Examples.step`."""

    @abstractmethod
    def predict(self, examples: Any, sample: Sample) -> Predictions: ...

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]: ...

    def measure(self, examples: Any) -> None:
        """Take from the train examples any statistics that the head keeps beside its weights."""

    def learns_lexicon_before(self, epoch: int) -> bool:
        """Tell whether it is time to teach the speaker the user's own words."""
        return False

    def learn_lexicon(self, examples: Any) -> Lexicon | None:
        """Learn the user's words from the head's guesses so far. Give None if no word can be learned."""
        raise NotImplementedError

    def retrieval_score(self, examples: Any) -> float:
        """How well phrases retrieve their own photo, in percent. A method with anchors has this score."""
        raise NotImplementedError

    def prototype_weights(self, examples: Any, photos: np.ndarray) -> np.ndarray | None:
        """The [P, K, N] weights that anchors give to attribute prototypes, if the head has those."""
        return None


class Supervision(NamedTuple):
    """The rows that a fit trains on, and all that it is told beyond their phrases."""

    rows: Expressions
    targets: Any = None  # in the form that the method's `examples` takes
    annotated_boxes: int = 0
    predicted_boxes: int = 0


class Method(ABC):
    """One of the models as a recipe configures it: what it reads, and how its examples and its head are made."""

    HAS_ANCHORS: ClassVar[bool]  # whether it chooses among the detector's boxes

    reads_states = False  # a language model's cached token states
    photo_side = 0  # at which it reads the photos themselves; 0 if it reads cached features

    def __init__(self, recipe: Any) -> None:
        self.recipe: Recipe = recipe

    @property
    def fine_tunes(self) -> bool:
        return self.photo_side > 0

    def max_words(self, features: FeatureSettings) -> int:
        """Return how many of a phrase's words the model reads; 0 for all."""
        return features.text.max_tokens

    def features(self, cache: Cache) -> FeatureSettings:
        """Return the cache's settings, with the experts that the head will read."""
        if self.recipe.experts is None:
            return cache.settings
        return cache.settings.with_experts(map(cache.manifest.stored.expert, self.recipe.experts))

    def vocabulary(self, cache: Cache, rows: Expressions) -> list[str]:
        """List the words whose vectors the head trains."""
        return []

    @abstractmethod
    def require_options(self, has_extension: bool, has_labels: bool) -> None: ...

    @abstractmethod
    def supervision(self, cache: Cache, rows: Expressions, labels: Path | None) -> Supervision: ...

    @abstractmethod
    def examples(
        self, rows: EncodedRows, vocabulary: Sequence[str], device: torch.device, targets: Any = None
    ) -> Examples: ...

    @abstractmethod
    def build_head(
        self,
        features: FeatureSettings,
        widths: InputWidths | None,
        vocabulary_size: int,
        extension: type[Extension] | None,
        device: torch.device,
    ) -> Head:
        """Build an untrained head. One that fine-tunes finds its own `widths`."""


@torch.inference_mode()
def ground(head: Head, examples: Examples, *, exact: bool = True) -> Predictions:
    """Predict for all examples. Exact means float32, whose rounding cannot tip a close call as bfloat16's can."""
    order = np.argsort(examples.photos, kind="stable")  # so that a photo's phrases share one encoding of it
    samples = map(examples.sample, in_batches(order, examples.rows_at_once))
    with nullcontext() if exact else fast_precision(examples.device):
        parts = [head.predict(examples, sample) for sample in samples]
    return type(parts[0]).join(parts).take(np.argsort(order))
