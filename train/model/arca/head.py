"""The whole head: from a batch to the vectors whose similarities the losses and inference read."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from arca.train.extensions import Extension
from arca.train.model.arca.batches import Batch, InputWidths, Scenes
from arca.train.model.arca.cues import BoxCue, ColourCue, log_prior
from arca.train.model.arca.enhancer import AttributeEnhancer
from arca.train.model.arca.relations import RelationEncoder, pair_geometry
from arca.train.model.arca.routing import DynamicRouting
from arca.train.model.arca.similarities import Encoding
from arca.train.model.arca.text import TextEncoder
from arca.train.recipes import ArcaRecipe


class Arca(nn.Module):
    def __init__(
        self,
        recipe: ArcaRecipe,
        widths: InputWidths,
        vocabulary_size: int = 0,
        extension: type[Extension] | None = None,
    ) -> None:
        super().__init__()
        self.recipe, self.widths, width = recipe, widths, recipe.width
        self.text = TextEncoder(widths.words, vocabulary_size, recipe)
        self.routing = DynamicRouting(widths.anchors, widths.experts, width)
        cues = {ColourCue: recipe.colour_cue, BoxCue: recipe.box_cue}
        self.cues = nn.ModuleList(cue(width) for cue, wanted in cues.items() if wanted)
        self.enhancer = AttributeEnhancer(width, recipe.prototypes) if recipe.enhancer else None
        sizes = width, recipe.geometry_width, recipe.relation_width
        self.relations = RelationEncoder(*sizes) if recipe.relation_encoder else None
        self.extension = extension(recipe, extension.Settings(**recipe.extension)) if extension else None

    def forward(self, batch: Batch) -> Encoding:
        recipe, scenes = self.recipe, batch.scenes
        routed = self.route(scenes)
        anchors = self.enhancer(routed) if self.enhancer else routed
        relations = self.relations(routed, pair_geometry(scenes.boxes_xyxy, scenes.sizes)) if self.relations else None

        sentences, subjects = (vector / recipe.width**0.5 for vector in self.text(batch.phrases))
        if recipe.attribute_text == "sentence" or not relations:  # the latter is the paper's flat alignment
            subjects = sentences
        if recipe.cosine_scale:
            subjects, anchors = recipe.cosine_scale * normalize(subjects, dim=-1), normalize(anchors, dim=-1)
        return Encoding(sentences, subjects, anchors, relations, log_prior(scenes) if recipe.prior else None)

    def route(self, scenes: Scenes) -> Tensor:
        """ã [P, K, D]"""
        routed = sum((cue(scenes) for cue in self.cues), start=self.routing(scenes.anchors, scenes.experts))
        return self.extension.anchors(routed, scenes) if self.extension else routed
