"""`fit --from`: starting a fit from the weights of another run."""

import logging

import numpy as np

from arca.cache import ArcaError, Cache
from arca.cache.errors import listing
from arca.cache.files import PathLike, digest, file_digest
from arca.cache.records import differences
from arca.cache.settings import FeatureSettings
from arca.cache.tables import TRAIN
from arca.extract.photos.fingerprints import find_copies
from arca.train.model.interface import Head
from arca.train.recipes import AnyRecipe
from arca.train.records import PRETRAINED, PRETRAINED_FOLDER, Origin, RunRecord
from arca.train.runs import WEIGHTS, Run, TrainPhotos

logger = logging.getLogger(__name__)

FEW_PHOTOS = 500  # below which a fit from scratch is clearly worse than the pretrained head
# These told the earlier fit about its own data, and say nothing of the head.
OF_ITS_DATA = ("datasets", "experts", "train_share", "held_out_share", "box_budget", "seed")


class Start:
    """The finished run from which a fit starts."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.run = str(path), Run(path)
        self.record, self.weights, self.photos = self.run.record, self.run.weights(), self.run.train_photos()

    @property
    def recipe(self) -> AnyRecipe:
        """The run's recipe, for other data and with as many epochs as suit those."""
        fields = type(self.record.recipe).model_fields
        reset = {key: fields[key].default for key in OF_ITS_DATA if key in fields}
        return self.record.recipe.model_copy(update=reset | {"epochs": 0, "extension": {}})

    def features(self, cache: Cache, recipe: AnyRecipe) -> FeatureSettings:
        """Return the cache's settings, with the experts that the run's head reads."""
        theirs = self.record.recipe
        if recipe.model != theirs.model:
            raise ArcaError(f"{self.name} is a run of {theirs.model.upper()}. Leave out --recipe, to take its own.")
        if recipe.experts is not None:
            raise ArcaError(f"A fit from {self.name} reads the same experts as that run. Leave the setting out.")
        stored = {expert.key: expert for expert in cache.stored.experts}
        return cache.settings.with_experts(stored[expert.key] for expert in self.record.features.experts)

    def load_into(self, head: Head) -> None:
        try:
            head.load_state_dict(self.weights)
        except RuntimeError as error:
            changed = differences(self.recipe.settings(), head.recipe.settings() | {"epochs": 0})
            remedy = "Keep the settings that shape the head, and name the same --extension if it had one."
            raise ArcaError(
                f"The weights of {self.name} do not fit this head. {remedy} There,{listing(changed)}"
            ) from error

    def continued_by(self, record: RunRecord, photos: TrainPhotos) -> tuple[RunRecord, TrainPhotos]:
        """Add to a new run's record and photos all that this run has seen."""
        fingerprints = dict(zip(self.photos.ids, self.photos.fingerprints, strict=True))
        fingerprints |= zip(photos.ids, photos.fingerprints, strict=True)
        # Each photo gets an equal say, so that a few new ones cannot undo what many have taught.
        rate_share = len(photos.ids) / len(fingerprints)
        origin = Origin(run=self.name, weights_sha256=file_digest(self.run.path / WEIGHTS), rate_share=rate_share)
        inherited = {
            "started_from": origin,
            "photos_sha256": digest(fingerprints),
            "boxes_trained_on": record.boxes_trained_on + self.record.boxes_trained_on,
            "labels_trained_on": record.labels_trained_on + self.record.labels_trained_on,
            "train_phrase_words": tuple(sorted({*record.train_phrase_words, *self.record.train_phrase_words})),
        }
        return record.model_copy(update=inherited), TrainPhotos(list(fingerprints), np.stack([*fingerprints.values()]))

    def warn_of_seen_photos(self, cache: Cache) -> None:
        rows = cache.expressions
        held_out = cache.photos_of(rows.take(~np.strings.startswith(rows.splits, TRAIN)))[0]
        if seen := np.count_nonzero(find_copies(held_out, *self.photos)):
            logger.warning(
                f"{self.name} was trained on {seen:,} photos of a val or test split, or on near-duplicates of them, "
                "so this run's scores there will be too high."
            )


def suggest_pretrained(cache: Cache, record: RunRecord, photos: int) -> None:
    """Point to the pretrained head, if a fit from scratch has few photos and that head can read its cache."""
    if photos < FEW_PHOTOS and record.recipe.learns_matches and not record.started_from:
        needed = RunRecord.read(PRETRAINED_FOLDER).features
        if not (cache.stored.conflicts(needed) or cache.stored.lacks(needed)):
            logger.info(
                f"With only {photos:,} photos, --from {PRETRAINED} will likely do better. "
                "That head has seen photos of COCO, so leave it out of a comparison with the papers."
            )
