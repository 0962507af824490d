"""ARCA, one file per part. Equation numbers are the paper's; `arca.cache.tables` has the legend for dimensions.

Eq. 1          routing.py      Eq. 8          relations.py
Eq. 2 to 4     text.py         Eq. 9 to 12    ../losses.py, with Eq. 7
Eq. 5 and 6    enhancer.py     Eq. 13 to 15   inference.py
Ours           cues.py
"""

from arca.train.model.arca import Arca
from arca.train.model.enhancer import AttributeEnhancer
from arca.train.model.relations import RelationEncoder, pair_geometry
from arca.train.model.similarities import Encoding, Similarities

__all__ = ["Arca", "AttributeEnhancer", "Encoding", "RelationEncoder", "Similarities", "pair_geometry"]
