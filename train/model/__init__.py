"""The two models, each in a package with its batches, losses and prediction. `interface.py` is what they share."""

from arca.train.model.arca.enhancer import AttributeEnhancer
from arca.train.model.arca.relations import RelationEncoder, pair_geometry

__all__ = ["AttributeEnhancer", "RelationEncoder", "pair_geometry"]
