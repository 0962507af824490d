"""Keeping a cache's phrases readable with the words that it had before, for the runs that were fitted on those."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress

from arca.cache.errors import ArcaError
from arca.cache.settings import FeatureSettings, TextSettings
from arca.cache.shards import DamagedShardError
from arca.cache.tables import Expressions, Words
from arca.cache.writer import CacheWriter, TextTables
from arca.extract.annotations import Row
from arca.extract.text.expressions import tabulate
from arca.extract.text.spans import PARSER, RULES, WHOLE
from arca.extract.text.vectors import MULTILINGUAL

logger = logging.getLogger(__name__)


def tabulate_all(writer: CacheWriter, rows: Sequence[Row], photo_names: Sequence[str]) -> list[TextTables]:
    """Make the rows' tables with the writer's text settings, and then with each that the cache had before.

    Earlier settings whose models can no longer be loaded are left out, so that they never block an extraction.
    """
    current = writer.settings
    expressions, words = tabulate(rows, photo_names, current, *_reusable(writer, current.text))
    tables = [TextTables(current.text, expressions, words)]
    for text in (each.settings for each in writer.manifest.text_shards()):
        if text.identity() == current.text.identity():
            continue
        try:
            tables.append(_tabulate_earlier(writer, current.with_text(text), rows, photo_names))
        except ArcaError as error:
            logger.warning(
                f"{writer.folder} loses its earlier words, {text.name}, so runs that were fitted with them cannot use "
                f"it. {error} To get them back, mend that and run this again with {_flags(text)}."
            )
    return tables


def _tabulate_earlier(
    writer: CacheWriter, settings: FeatureSettings, rows: Sequence[Row], photo_names: Sequence[str]
) -> TextTables:
    known_words, known_rows = _reusable(writer, settings.text)
    return TextTables(settings.text, *tabulate(rows, photo_names, settings, known_words, known_rows, is_earlier=True))


def _reusable(writer: CacheWriter, text: TextSettings) -> tuple[Words | None, Expressions | None]:
    """Read those of the cache's intact tables that these settings would make alike."""
    stored = writer.manifest.text_shards()
    same = [each for each in stored if each.settings.identity() == text.identity()]
    # The vectors do not depend on how subjects are found.
    others = [each for each in stored if each.settings.identity() | {"spans": text.spans} == text.identity()]
    for each in same or others:
        words, rows = None, None
        with suppress(DamagedShardError):
            words = writer.shards.read(each.words, Words)
        if same and each.settings.max_tokens == text.max_tokens:
            with suppress(DamagedShardError):
                rows = writer.shards.read(each.expressions, Expressions)
        return words, rows
    return None, None


def _flags(text: TextSettings) -> str:
    """Spell the flags of `extract-features` that choose these settings."""
    words = ["--words", text.source]
    if text.word_vectors == "encoder":  # The short name needs no preset, which would choose the vision models too.
        words = ["--words", MULTILINGUAL] if text.name == MULTILINGUAL else ["--preset", MULTILINGUAL, *words]
    spans = text.spans if text.spans in (RULES, WHOLE) else PARSER
    return shlex.join([*words, "--spans", spans])
