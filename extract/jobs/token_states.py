"""Adding the token states that a cache lacks."""

import time
from collections.abc import Sequence

import torch
from tqdm import tqdm

from arca.cache.settings import STATES
from arca.cache.tables import TokenStates
from arca.cache.writer import CacheWriter
from arca.extract.jobs.workers import SHARD_BYTES, SHARD_SECONDS
from arca.extract.text.language_model import LanguageModel


def compute_states(writer: CacheWriter, phrase_ids: Sequence[str], device: str) -> None:
    model = LanguageModel(writer.settings.text, torch.device(device))
    unsaved, saved_at = list[TokenStates](), time.perf_counter()
    with tqdm(total=len(phrase_ids), desc="token states", unit="phrase") as bar:
        for table in model.tables(sorted(phrase_ids, key=len)):  # like lengths together need little padding
            unsaved.append(table)
            bar.update(int((table.phrases != "").sum()))
            full = sum(each.states.nbytes for each in unsaved) >= SHARD_BYTES
            if full or time.perf_counter() - saved_at > SHARD_SECONDS:
                writer.add({STATES: TokenStates.join(unsaved)})
                unsaved, saved_at = [], time.perf_counter()
    if unsaved:
        writer.add({STATES: TokenStates.join(unsaved)})
