"""ARCA's batches. No annotated box comes this far unless `box_budget` asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from arca.cache.tables import PADDING, Anchors, subject_mask
from arca.extract.runtime.ranks import Ranks
from arca.train.data.columns import Columns, send
from arca.train.data.examples import EncodedRows, Examples, InputWidths, Sample
from arca.train.model.arca.packing import WORD_MULTIPLE, pack, share_rows
from arca.train.recipes import ArcaRecipe

FEW_ANCHORS = 17


class SharedRows(NamedTuple):
    """A grid in which short phrases share rows, so that attention computes little for padding."""

    positions: Tensor  # [T] each token's place in the flattened grid
    phrase_ids: Tensor  # [rows, L] the phrase whose token is in each place


class Phrases(NamedTuple):
    """B phrases as T tokens, packed as in torch's `PackedSequence`: all first tokens, then all second ones."""

    vectors: Tensor  # [V, C] the frozen vectors of the batch's distinct words
    trained_words: Tensor  # [V] their rows in the run's own vocabulary; PADDING for other words
    words: Tensor  # [T] each token's row in those two
    slots: Tensor  # [T] each token's place in the flattened [B, L] grid
    shared_rows: SharedRows | None  # for a recipe with attention layers
    step_sizes: Tensor  # [L] how many tokens are first, second and so on; stays on the host
    mask: Tensor  # [B, L] true at real tokens
    subject_mask: Tensor  # [B, L] true within the subject


class SceneFeatures(NamedTuple):
    """The cached features of P photos, as the frozen models gave them."""

    anchors: Tensor  # [P, K, C]
    experts: Sequence[Tensor]  # M of [P, K, C]
    colours: Tensor  # [P, K, C]
    objectness: Tensor  # [P, K]
    boxes_xyxy: Tensor  # [P, K, 4] the anchors' boxes
    sizes: Tensor  # [P, 2] the photos' width and height
    classes: Tensor  # [P, K] the detector's


class MatchTargets(NamedTuple):
    """What is known of a batch's made phrases beyond their best anchor. See `MadePhrases` and `Message`."""

    holds: Tensor  # [made, P, K]
    joints: Tensor  # [made]
    classes: Tensor  # [made]
    landmark_classes: Tensor  # [made]
    counts: Tensor  # [made]


class Targets(NamedTuple):
    """What a fit knows of each of its B rows beyond its phrase."""

    right_anchors: np.ndarray | None = None  # [B, K] true at anchors that match the row's box, if it is in the budget
    has_no_target: np.ndarray | None = None  # [B] true where the user says that the phrase fits nothing
    commonness: np.ndarray | None = None  # [B] 1 - 1 / the number of photos of which the same phrase is said


class Batch(NamedTuple):
    """The phrases and photos of one step."""

    phrases: Phrases  # B given ones, then those that were made
    scenes: SceneFeatures  # each photo once, however many phrases it has
    own_photo: Tensor  # [B] rows of `scenes`
    made_fits: Tensor | None = None  # [made, K] whom each made phrase may mean; photo by photo, as many for each
    right_anchors: Tensor | None = None  # [B, K] true at anchors that match the row's box, if it is in the budget
    made_matches: MatchTargets | None = None
    with_target: Tensor | None = None  # the given rows that fit something in their photo, unless all do
    commonness: Tensor | None = None  # [B] see `Targets`


@dataclass(frozen=True)
class AnchorExamples(Examples):
    """Examples whose photos are given as their anchors' features."""

    detections: Anchors  # of the P photos, on the host
    features: Columns  # `SceneFeatures`' fields, with the experts last
    trained_words: Tensor  # [V]
    targets: Targets
    has_attention: bool

    @classmethod
    def of(
        cls,
        encoded: EncodedRows,
        recipe: ArcaRecipe,
        vocabulary: Sequence[str],
        device: torch.device,
        targets: Targets | None = None,
    ) -> Self:
        """Put the features on the device. `vocabulary` has the words whose vectors the run trains, if any."""
        trained_words = {word: number for number, word in enumerate(vocabulary, PADDING + 1)}
        anchors = encoded.anchors
        assert anchors
        sizes = encoded.photos.sizes
        scenes = anchors.features, anchors.colours, anchors.objectness, anchors.boxes_xyxy, sizes, anchors.classes
        numbers = [trained_words.get(word, PADDING) for word in encoded.words.words.tolist()]
        return cls(
            **cls.shared_fields(encoded, device),
            detections=anchors,
            features=Columns([*scenes, *(expert.features for expert in encoded.experts)], device),
            trained_words=torch.tensor(numbers, device=device),
            targets=targets or Targets(),
            has_attention=recipe.attention_layers > 0,
        )

    @property
    def widths(self) -> InputWidths:
        anchors, _, _, _, _, _, *experts = (shape[-1] for shape in self.features.shapes)
        return InputWidths(self.word_vectors.shape[-1], anchors, tuple(experts))

    @property
    def rows_at_once(self) -> int:
        """A light head spends a small batch's time between its operations. But memory grows with the anchors' pairs."""
        return 512 if self.detections.classes.shape[1] <= FEW_ANCHORS else super().rows_at_once

    @property
    def waits_for_files(self) -> bool:
        return self.features.streams

    def supervision(self) -> list[np.ndarray]:
        return [each for each in self.targets if each is not None]

    def scenes(self, photos: np.ndarray) -> SceneFeatures:
        anchors, colours, objectness, boxes_xyxy, sizes, classes, *experts = self.features.take(photos)
        return SceneFeatures(anchors, experts, colours.flatten(2), objectness, boxes_xyxy, sizes, classes.long())

    def batch(self, sample: Sample) -> Batch:
        made, matches = sample.made, None
        if made and made.holds is not None:
            said = made.message
            known = made.holds, made.joints, said.classes, said.landmark_classes, said.counts
            matches = MatchTargets(*map(self._send, known))
        right_anchors, has_no_target, commonness = (
            None if each is None else each[sample.given] for each in self.targets
        )
        return Batch(
            phrases=self._phrases(sample.tokens, sample.subject_spans),
            scenes=self.scenes(sample.photos),
            own_photo=self._send(sample.own_photo[: len(sample.given)]),
            made_fits=self._send(made.fits) if made else None,
            made_matches=matches,
            right_anchors=None if right_anchors is None else self._send(right_anchors),
            commonness=None if commonness is None else self._send(commonness),
            with_target=None if has_no_target is None else self._send(np.flatnonzero(~has_no_target)),
        )

    def step(self, sample: Sample, random: np.random.Generator, ranks: Ranks) -> tuple[Batch, Batch]:
        """Split phrases and photos among the ranks. They are encoded apart, so their shares need not match."""
        whole = self.batch(sample)
        if ranks.count == 1:
            return whole, whole
        phrases, photos = ranks.share(len(sample.rows)), ranks.share(len(sample.photos))
        own_phrases = self._phrases(sample.tokens[phrases], sample.subject_spans[phrases])
        return whole._replace(phrases=own_phrases, scenes=self.scenes(sample.photos[photos])), whole

    def whole_phrases(self, tokens: Tensor) -> Phrases:
        """Lay out [B, L] tokens as phrases whose subject is all of them."""
        on_host = tokens.cpu().numpy()
        return self._phrases(on_host, np.outer((on_host != PADDING).sum(1), [0, 1]))

    def _phrases(self, tokens: np.ndarray, spans: np.ndarray) -> Phrases:
        tokens = tokens[:, (tokens != PADDING).any(0)]
        mask = tokens != PADDING
        slots, step_sizes = pack(mask, round_steps=not self.has_attention)
        distinct_words, places = np.unique(tokens.ravel()[slots], return_inverse=True)
        words = self._send(np.pad(distinct_words, (0, -len(distinct_words) % WORD_MULTIPLE)))
        return Phrases(
            vectors=self.word_vectors[words],
            trained_words=self.trained_words[words],
            words=self._send(places),
            slots=self._send(slots),
            shared_rows=SharedRows(*map(self._send, share_rows(mask, slots))) if self.has_attention else None,
            step_sizes=torch.from_numpy(step_sizes),
            mask=self._send(mask),
            subject_mask=self._send(subject_mask(spans, mask.shape[1])),
        )

    def _send(self, array: np.ndarray) -> Tensor:
        return send(array, self.device)
