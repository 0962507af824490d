"""The `fit` command."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from arca.cache import ArcaError, Cache
from arca.cache.errors import listing
from arca.cache.files import PathLike, digest, local_path
from arca.cache.folders import DiskFolder
from arca.cache.records import differences
from arca.extract.photos.decoding import require_present
from arca.extract.runtime.devices import pick_device
from arca.extract.runtime.ranks import ALONE, Ranks, collective
from arca.extract.text.tokens import warn_of_cuts
from arca.train.code_digest import code_digest
from arca.train.data.examples import EncodedRows
from arca.train.data.rows import training_rows, val_rows, words_of
from arca.train.epochs import EpochCallback, follow, lead
from arca.train.extensions import ExtensionFile, load_extension, settings_of
from arca.train.loop import Trainer
from arca.train.made_phrases import speaker_for
from arca.train.model.methods import method_of, photo_folder, refuse_unread_photos
from arca.train.recipes import AnyRecipe, resolve_recipe
from arca.train.recipes.base import MOST_EPOCHS
from arca.train.runs import Run, RunInProgress, RunRecord, TrainPhotos, cache_for_fit
from arca.train.starting import Start, suggest_pretrained


@collective
def fit(
    cache: PathLike,
    *,
    out: PathLike,
    recipe: str | None = None,
    start_from: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    datasets: Sequence[str] | None = None,
    labels: PathLike | None = None,
    images: PathLike | None = None,
    extension: PathLike | None = None,
    device: str | None = None,
    on_epoch: EpochCallback | None = None,
) -> Path:
    """Train a head on the cache's train rows, or finish the same run if `out` holds it.

    `start_from` is a run, or "pretrained", whose weights the head starts with. Its recipe is then the default one.
    `config` (a TOML file), `settings`, and then `epochs`, `seed` and `datasets` change the recipe.
    For PLAED, `labels` is a file of boxes to use in place of the cache's, and `images` has the photos to fine-tune on.
    For ARCA, `extension` is a Python file with a subclass of `Extension`.
    `on_epoch(run, model, epoch)` may return scores, which join that epoch's metrics. Returns the run's path.
    """
    ranks, out = Ranks.joined(), local_path(out)
    extension_file = load_extension(extension) if extension else None
    declared = settings_of(extension_file)
    start = Start(start_from) if start_from else None
    base = recipe or (start.recipe if start else "default")
    resolved = resolve_recipe(base, config, settings, declared, epochs=epochs, seed=seed, datasets=datasets)
    refuse_unread_photos(resolved, images)
    chosen_device = pick_device(device)
    gpus = ranks.from_all([(socket.gethostname(), chosen_device.index)]) if chosen_device.type == "cuda" else []
    if len(set(gpus)) < len(gpus):
        raise ArcaError("Each rank of a fit needs a GPU of its own. Start fewer ranks, and leave out --device cuda:N.")
    if ranks.leads:
        DiskFolder(out).require_no_writer()
    opened = start.run.open_cache(cache) if start else cache_for_fit(cache, out, ranks)
    prepared = Fit(opened, resolved, extension_file, chosen_device, labels, images, start)
    prepared.warn_of_cuts()
    if start:
        start.warn_of_seen_photos(opened)
    suggest_pretrained(opened, prepared.record, len(prepared.photos.ids))
    prepared.run(out, on_epoch, ranks)
    return out


class Fit:
    """A fit that is ready to start. Its `record` tells which run it will make."""

    def __init__(
        self,
        cache: Cache,
        recipe: AnyRecipe,
        extension: ExtensionFile | None,
        device: torch.device,
        labels: PathLike | None = None,
        images: PathLike | None = None,
        start: Start | None = None,
    ) -> None:
        method = method_of(recipe)
        method.require_options(has_extension=bool(extension), has_labels=bool(labels))
        self.cache = cache
        features = start.features(cache, recipe) if start else method.features(cache)
        folder = photo_folder(recipe, images)
        train_rows, self.held_out = training_rows(cache, recipe)
        supervision = method.supervision(cache, train_rows, Path(labels) if labels else None)
        rows = supervision.rows
        vocabulary = start.record.vocabulary if start else method.vocabulary(cache, rows)
        encoded = EncodedRows.from_cache(cache, rows, features.experts, folder)
        assert encoded.anchors
        if folder:  # or else scoring them would fail, an epoch from now
            require_present(cache.photos_of(val_rows(cache, recipe))[0], folder)
        speaker = speaker_for(cache, rows, encoded.anchors, recipe)
        has_phrases = bool(rows.has_phrase.any())
        if not (speaker or has_phrases):
            raise ArcaError(
                f"{cache.path} has no phrases, and none are made from detections. Extract with an annotation file, "
                "or use a detector with classes and a recipe with made_phrases."
            )
        # The new photos are seen no more often than the start's were, or a few would be learned by heart.
        recipe = recipe.for_rows(len(rows), start.record.recipe.epochs if start else MOST_EPOCHS, has_phrases)
        recipe = recipe.model_copy(update={} if speaker else {"made_phrases": 0})
        self.examples = replace(method.examples(encoded, vocabulary, device, supervision.targets), speaker=speaker)
        self.photos = TrainPhotos(encoded.photos.ids.tolist(), encoded.photos.fingerprints)
        with self._own_random_numbers():
            torch.manual_seed(recipe.seed)
            module = extension.extension if extension else None
            self.model = method_of(recipe).build_head(features, self.examples.widths, len(vocabulary), module, device)
        self.model.measure(self.examples)
        self.record = RunRecord(
            recipe=recipe,
            extension=extension.record if extension else None,
            cache=cache.folder.address,
            images=str(folder.resolve()) if folder else None,
            features=features,
            widths=self.model.widths,
            parameters=sum(parameter.numel() for parameter in self.model.parameters()),
            expressions=int(rows.has_phrase.sum()),
            boxes_trained_on=supervision.annotated_boxes,
            labels_trained_on=supervision.predicted_boxes,
            rows_sha256=self.examples.digest(),
            photos_sha256=digest(self.photos.ids),
            code_sha256=code_digest(recipe, features.experts, Path(extension.record.file) if extension else None),
            vocabulary=tuple(vocabulary),
            train_phrase_words=tuple(words_of(cache, rows)),
        )
        if start:
            start.load_into(self.model)
            self.record, self.photos = start.continued_by(self.record, self.photos)

    def warn_of_cuts(self) -> None:
        rows = self.cache.select(datasets=self.record.recipe.datasets)
        warn_of_cuts(rows, self.record.max_words, self.cache.settings.text, "this fit")

    def run(self, out: Path, on_epoch: EpochCallback | None = None, ranks: Ranks = ALONE, quiet: bool = False) -> None:
        """Train, and write the run to `out`."""
        if found := differences(self.record.identity(), ranks.from_leader(self.record.identity())):
            raise ArcaError(f"Rank {ranks.rank} would fit another run than rank 0. Here,{listing(found)}")
        rate_share = self.record.started_from.rate_share if self.record.started_from else 1
        with self._own_random_numbers():
            trainer = Trainer(self.model.to(self.examples.device), self.examples, ranks, quiet, rate_share)
            if ranks.leads:
                with Run.claim(out, self.record, self.photos):
                    lead(trainer, RunInProgress(out, self.cache), on_epoch)
            else:
                follow(trainer)

    def _own_random_numbers(self) -> AbstractContextManager[None]:
        """Fork torch's generators, so that seeding a fit does not disturb the caller's."""
        device = self.examples.device
        return torch.random.fork_rng([device] if device.type == "cuda" else [])
