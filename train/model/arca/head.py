"""The whole head: from a batch to the vectors whose similarities the losses and inference read."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from arca.cache.settings import DetectorSettings
from arca.extract.runtime.ranks import Ranks
from arca.train.data.examples import InputWidths, Sample, in_batches
from arca.train.made_phrases.lexicon import Lexicon
from arca.train.model.arca.batches import AnchorExamples, Batch, SceneFeatures
from arca.train.model.arca.cues import BoxCue, ColourCue, OrderCue, log_prior
from arca.train.model.arca.enhancer import AttributeEnhancer
from arca.train.model.arca.inference import anchor_scores, fused_scores
from arca.train.model.arca.losses import arca_losses
from arca.train.model.arca.matcher import Matcher
from arca.train.model.arca.matches import Answers, answer, with_parts
from arca.train.model.arca.prediction import RankedAnchors, rank_anchors, retrieval_score
from arca.train.model.arca.relations import RelationEncoder, pair_geometry
from arca.train.model.arca.routing import DynamicRouting
from arca.train.model.arca.similarities import Encoding
from arca.train.model.arca.text import TextEncoder
from arca.train.model.arca.words import learn_lexicon
from arca.train.model.interface import Head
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
        extension: "type[Extension] | None" = None,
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
        recipe, scenes = self.recipe, batch.scenes
        routed = self.route(scenes)
        anchors = self.enhancer(routed) if self.enhancer else routed
        relations = self.relations(routed, pair_geometry(scenes.boxes_xyxy, scenes.sizes)) if self.relations else None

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
        batch, anchors, photos = examples.batch(sample), examples.detections, sample.photos[sample.own_photo]
        encoding, answers = self(batch), None
        own = encoding.within(batch.own_photo)
        if judged := encoding.judgements:
            whole = answer(anchor_scores(own, self.recipe), judged, batch)
            answers = with_parts(whole, judged.joints, examples, sample, self._answer)
        return rank_anchors(own, anchors.boxes_xyxy[photos], anchors.classes[photos], self.recipe, answers)

    def _answer(self, batch: Batch) -> Answers:
        encoding = self(batch)
        return answer(anchor_scores(encoding.within(batch.own_photo), self.recipe), encoding.judgements, batch)

    def measure(self, examples: AnchorExamples) -> None:
        if self.matcher:
            self.matcher.measure(examples.detections, examples.photo_sizes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """An extension's parameters do not decay, as the default's strong decay was not chosen for them."""
        own = [each for name, each in self.named_parameters() if not name.startswith("extension.")]
        users = list(self.extension.parameters()) if self.extension else []
        return [{"params": own, "share_of_rate": 1.0}, {"params": users, "share_of_rate": 1.0, "weight_decay": 0}]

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
