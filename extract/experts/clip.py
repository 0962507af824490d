"""CLIP's image tower (Radford et al. 2021): the last layer's patch tokens."""

from torch import Tensor
from transformers import CLIPVisionModel

from arca.extract.experts.vision_transformer import VisionTransformer


class Clip(VisionTransformer):
    """CLIP's image tower as an expert."""

    ARCHITECTURE = CLIPVisionModel

    def tokens(self, pixels: Tensor, rows: int, columns: int) -> Tensor:
        # CLIP itself normalises CLS alone.
        return self.model.post_layernorm(self.model(pixels, interpolate_pos_encoding=True).last_hidden_state)
