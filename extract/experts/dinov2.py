"""DINOv2 (Oquab et al. 2024): the last layer's patch tokens."""

from torch import Tensor, nn
from transformers import AutoModel

from arca.extract.experts.vision_transformer import VisionTransformer


class Dinov2(VisionTransformer):
    """DINOv2 as an expert."""

    ARCHITECTURE = AutoModel

    def unquantised(self) -> list[nn.Module]:
        """Keep the first block in floats. In 8 bits it ruins the features of a photo with a plain background."""
        return [self.model.encoder.layer[0]]

    def tokens(self, pixels: Tensor, rows: int, columns: int) -> Tensor:
        return self.model(pixels).last_hidden_state
