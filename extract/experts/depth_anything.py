"""Depth Anything (Yang et al. 2024): its backbone's patch tokens, and the depth as one more, last channel."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from transformers import DepthAnythingForDepthEstimation

from arca.extract.experts.vision_transformer import VisionTransformer


class DepthAnything(VisionTransformer):
    """Depth Anything as an expert."""

    ARCHITECTURE = DepthAnythingForDepthEstimation

    def tokens(self, pixels: Tensor, rows: int, columns: int) -> Tensor:
        maps = self.model.backbone(pixels).feature_maps
        inverse_depth = self.model.head(self.model.neck(maps, rows, columns), rows, columns)
        by_patch = avg_pool2d(inverse_depth.float()[:, None], self.patch).flatten(1)
        # Its scale and shift differ from photo to photo, so only the standardised value means anything: high is near.
        centred = by_patch - by_patch.mean(1, keepdim=True)
        nearness = centred / (centred.square().mean(1, keepdim=True) + 1e-20).sqrt()
        return torch.cat([maps[-1][:, -rows * columns :], nearness[..., None]], 2)
