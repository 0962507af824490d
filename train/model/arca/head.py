"""The whole head: from a batch to the vectors whose similarities the losses and inference read."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from arca.cache.settings import DetectorSettings
from arca.extract.runtime.ranks import Ranks
from arca.train.data.columns import send
from arca.train.data.examples import InputWidths, Sample, in_batches
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.model.arca.batches import AnchorExamples, Batch, Phrases, SceneFeatures
from arca.train.model.arca.cues import BoxCue, ColourCue, OrderCue, log_prior
from arca.train.model.arca.enhancer import AttributeEnhancer
from arca.train.model.arca.inference import anchor_scores, fused_scores
from arca.train.model.arca.losses import arca_losses
from arca.train.model.arca.matcher import Matcher
from arca.train.model.arca.matches import Answers, answer, with_parts
from arca.train.model.arca.prediction import RankedAnchors, rank_anchors, retrieval_score
from arca.train.model.arca.relations import RelationEncoder, Relations, pair_geometry
from arca.train.model.arca.routing import DynamicRouting
from arca.train.model.arca.similarities import Encoding
from arca.train.model.arca.text import TextEncoder
from arca.train.model.arca.words import learn_lexicon
from arca.train.model.interface import Head
from arca.train.optimizer import ParameterGroup
from arca.train.recipes import ArcaRecipe

if TYPE_CHECKING:
    from arca.train.extensions import Extension


LEXICON_SHARE = 0.3  # of the epochs, after which the head guesses well enough to teach the speaker


class Arca(Head):
    """ARCA's head: the text encoder, routing, the attribute enhancer and the relation encoder."""

    recipe: ArcaRecipe

    def __init__(
        self,
        recipe: ArcaRecipe,
        widths: InputWidths,
        detector: DetectorSettings,
        vocabulary_size: int = 0,
        extension: type[Extension] | None = None,
    ) -> None:
        super().__init__()
        self.recipe, self.widths, width = recipe, widths, recipe.width
        self.text = TextEncoder(widths.words, vocabulary_size, recipe)
        self.routing = DynamicRouting(widths.anchors, widths.experts, width)
        cues = {ColourCue: recipe.colour_cue, BoxCue: recipe.box_cue, OrderCue: recipe.order_cue}
        self.cues = nn.ModuleList(cue(width) for cue, wanted in cues.items() if wanted)
        self.enhancer = AttributeEnhancer(width, recipe.prototypes) if recipe.enhancer else None
        sizes = width, recipe.geometry_width, recipe.relation_width
        self.relations = RelationEncoder(*sizes) if recipe.relation_encoder else None
        self.extension = extension(recipe, extension.Settings(**recipe.extension)) if extension else None
        self.matcher = Matcher(width, detector) if recipe.learns_matches else None

    def forward(self, batch: Batch) -> Encoding:
        return self._encode(batch, *self._see(batch.scenes))

    def _see(self, scenes: SceneFeatures) -> tuple[Tensor, Relations | None]:
        """Compute the anchors â and their relations, which do not depend on the phrases."""
        routed = self.route(scenes)
        anchors = self.enhancer(routed) if self.enhancer else routed
        relations = self.relations(routed, pair_geometry(scenes.boxes_xyxy, scenes.sizes)) if self.relations else None
        return anchors, relations

    def _encode(self, batch: Batch, anchors: Tensor, relations: Relations | None) -> Encoding:
        recipe, scenes = self.recipe, batch.scenes
        tau = recipe.width**0.5  # τ, the temperature of Eq. 9 and 10
        sentences, subjects, states = self.text(batch.phrases)
        judgements = self.matcher(states, sentences, batch.phrases, anchors, scenes) if self.matcher else None
        sentences, subjects = sentences / tau, subjects / tau
        if recipe.cosine_scale:
            subjects, anchors = recipe.cosine_scale * normalize(subjects, dim=-1), normalize(anchors, dim=-1)
        return Encoding(
            sentences, subjects, anchors, relations, log_prior(scenes) if recipe.prior else None, judgements
        )

    def route(self, scenes: SceneFeatures) -> Tensor:
        """Compute the routed anchors ã [P, K, D] of Eq. 1, with our cues added."""
        routed = sum((cue(scenes) for cue in self.cues), start=self.routing(scenes.anchors, scenes.experts))
        return self.extension.anchors(routed, scenes) if self.extension else routed

    def losses(self, share: Batch, whole: Batch, ranks: Ranks, progress: float) -> dict[str, Tensor]:
        return arca_losses(self, self(share).gathered(ranks, whole), whole)

    def predict(self, examples: AnchorExamples, sample: Sample) -> RankedAnchors:
        batch = examples.batch(sample)
        tokens = send(sample.tokens[:, : batch.phrases.mask.shape[1]], examples.device)
        columns = self.rank(batch, tokens, examples.whole_phrases)
        return RankedAnchors.of({name: column.cpu().numpy() for name, column in columns.items()})

    def rank(self, batch: Batch, tokens: Tensor, to_phrases: Callable[[Tensor], Phrases]) -> dict[str, Tensor]:
        """Answer each phrase on its own photo, as the columns of `RankedAnchors`. An export traces this.

        The batch's [B, L] `tokens` may be divided into parts, which `to_phrases` then lays out.
        """
        seen = self._see(batch.scenes)

        def answer_to(owners: Tensor, part_tokens: Tensor) -> Answers:
            parts = Batch(to_phrases(part_tokens), batch.scenes, batch.own_photo[owners])
            encoding = self._encode(parts, *seen)
            assert encoding.judgements
            return answer(anchor_scores(encoding.within(parts.own_photo), self.recipe), encoding.judgements, parts)

        encoding, answers = self._encode(batch, *seen), None
        own = encoding.within(batch.own_photo)
        if judged := encoding.judgements:
            whole = answer(anchor_scores(own, self.recipe), judged, batch)
            answers = with_parts(whole, judged.joints, tokens, batch.scenes.boxes_xyxy[batch.own_photo], answer_to)
        return rank_anchors(own, batch, self.recipe, answers)

    def measure(self, examples: AnchorExamples) -> None:
        if self.matcher:
            self.matcher.measure(examples.detections, examples.photo_sizes)

    def parameter_groups(self) -> list[ParameterGroup]:
        """An extension's parameters do not decay, as the default's strong decay was not chosen for them."""
        own = [each for name, each in self.named_parameters() if not name.startswith("extension.")]
        users = list(self.extension.parameters()) if self.extension else []
        return [ParameterGroup(own), ParameterGroup(users, decays=False)]

    def learns_lexicon_before(self, epoch: int) -> bool:
        return self.recipe.learned_words and epoch == 1 + math.ceil(LEXICON_SHARE * self.recipe.epochs)

    def learn_lexicon(self, examples: AnchorExamples) -> Lexicon | None:
        return learn_lexicon(lambda batch: fused_scores(self(batch).within(batch.own_photo), self.recipe), examples)

    def retrieval_score(self, examples: AnchorExamples) -> float:
        return retrieval_score(self, examples, self.recipe)

    @torch.inference_mode()
    def prototype_weights(self, examples: AnchorExamples, photos: np.ndarray) -> np.ndarray | None:
        """Compute Eq. 5's γ [P, K, N] for these photos."""
        if not self.enhancer:
            return None
        batches = map(examples.scenes, in_batches(photos, 256))
        return torch.cat([self.enhancer.weights(self.route(scenes)) for scenes in batches]).cpu().numpy()
