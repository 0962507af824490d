"""The code that extracts and trains, wired into modules that can be traced. Each takes one photo, word or phrase."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from arca.cache.boxes import fit_into_photo
from arca.cache.settings import DetectorSettings
from arca.cache.tables import PADDING
from arca.extract.detectors.candidates import Candidates, top_k
from arca.extract.experts.pooling import pool_grids
from arca.extract.photos.colours import thumbnail_shares
from arca.extract.text.vectors import EmbeddingTable
from arca.extract.text.word_encoder import WordEncoder
from arca.train.model.arca.batches import Batch, Phrases, SceneFeatures, SharedRows
from arca.train.model.arca.head import Arca
from arca.train.model.arca.packing import EMPTY


class AnchorsGraph(nn.Module):
    """From the frozen vision models' outputs for a photo to the `SceneFeatures` that a cache would give."""

    def __init__(self, detector: DetectorSettings) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, sizes: Tensor, thumbnail: Tensor, proposed: Sequence[Tensor], grids: Sequence[Tensor]) -> tuple:
        detector, size = self.detector, sizes[0].double()
        best = top_k(
            Candidates(*(each[0] for each in proposed)), detector.top_k, detector.nms_iou, detector.area_weight
        )
        boxes_xyxy = fit_into_photo(best.boxes_xyxy * size.tile(2), size)[None]
        fractions = boxes_xyxy / size.tile(2)
        return SceneFeatures(
            anchors=_as_stored(best.features[None]),
            experts=[_as_stored(pool_grids(grid, fractions)) for grid in grids],
            colours=_as_stored(thumbnail_shares(thumbnail[0], fractions[0], size[1] / size[0]).flatten(1)[None]),
            objectness=best.objectness[None],
            boxes_xyxy=boxes_xyxy,
            sizes=sizes.float(),
            classes=best.classes[None],
        )


class TableGraph(nn.Module):
    """From the [1, pieces] of a word to its [1, C] vector."""

    def __init__(self, source: EmbeddingTable) -> None:
        super().__init__()
        self.table = nn.Buffer(torch.tensor(source.table).float())

    def forward(self, pieces: Tensor) -> Tensor:
        return self.table[pieces].mean(1)


class SpellingGraph(nn.Module):
    """From the [1, pieces] of one spelling of a word to its [1, C] vector."""

    def __init__(self, source: WordEncoder) -> None:
        super().__init__()
        self.encoder, self.centre = source.model, nn.Buffer(torch.tensor(source.centre))

    def forward(self, pieces: Tensor) -> Tensor:
        return self.encoder(pieces) - self.centre


class HeadGraph(nn.Module):
    """From a phrase's [1, L] tokens and a photo's anchors to the columns of `RankedAnchors`.

    The tokens are rows of the [V, C] `vectors` and of the [V] `trained_words`, as in `Phrases`.
    """

    def __init__(self, head: Arca) -> None:
        super().__init__()
        self.head = head

    def forward(
        self, tokens: Tensor, subject_mask: Tensor, vectors: Tensor, trained_words: Tensor, scenes: SceneFeatures
    ) -> dict[str, Tensor]:
        def to_phrases(grid: Tensor) -> Phrases:
            """Lay out [B, L] tokens with all their padding, as a graph has no use for packing them tightly."""
            (rows, length), mask = grid.shape, grid != PADDING
            torch._check(rows > 0)
            places = torch.arange(rows * length).view(rows, length)
            slots, step_sizes = places.T.flatten(), torch.full((length,), rows)
            own_rows = SharedRows(slots, torch.where(mask, places // length, EMPTY))
            return Phrases(vectors, trained_words, grid.T.flatten(), slots, own_rows, step_sizes, mask, mask)

        phrase = to_phrases(tokens)._replace(subject_mask=subject_mask)
        return self.head.rank(Batch(phrase, scenes, own_photo=torch.zeros(1, dtype=torch.long)), tokens, to_phrases)


class LstmOperator(nn.Module):
    """An `Lstm`'s weights in ONNX's own operator, for steps of one size. PyTorch's would be traced at one length."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.width = lstm.hidden_size
        # PyTorch orders the gates i, f, g, o, and ONNX i, o, f, g.
        in_order = (each.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None] for each in lstm.parameters())
        input_weights, recurrent_weights, *biases = in_order
        self.input_weights, self.recurrent_weights = nn.Buffer(input_weights), nn.Buffer(recurrent_weights)
        self.biases = nn.Buffer(torch.cat(biases, 1))

    def states(self, vectors: Tensor, words: Tensor, step_sizes: Tensor) -> Tensor:
        steps = vectors[words.view(step_sizes.shape[0], -1)]
        inputs = steps, self.input_weights, self.recurrent_weights, self.biases
        shape = steps.shape[0], 1, steps.shape[1], self.width
        states = torch.onnx.ops.symbolic("LSTM", inputs, {"hidden_size": self.width}, dtype=steps.dtype, shape=shape)
        return states.reshape(-1, self.width)


def _as_stored(features: Tensor) -> Tensor:
    """Round features to float16, as a cache does."""
    return features.half().float()
