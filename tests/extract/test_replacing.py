"""A rerun says what it takes from a cache, and a trial takes nothing."""

import pytest

from arca.cache import ArcaError, Cache
from project import noise_photo


def test_a_trial_on_a_full_cache_keeps_its_rows(project):
    before = Cache(project.extract()).manifest
    assert Cache(project.extract(limit=2)).manifest == before
    project.add_photo(6)
    assert Cache(project.extract(limit=2)).manifest == before
    with pytest.raises(ArcaError, match="--max-words would change all rows"):
        project.extract(limit=2, max_words=1)
    original = (project.photos / "3.png").read_bytes()
    noise_photo(99).save(project.photos / "3.png")
    with pytest.raises(ArcaError, match="would replace 1 photos"):
        project.extract(limit=2)
    (project.photos / "3.png").write_bytes(original)
    del project.rows[8:]
    with pytest.raises(ArcaError, match=r"(?s)would replace 4 of the 12 rows.*val: 4 of 4, and it will have 0"):
        project.extract(limit=2)
    assert Cache(project.cache).manifest.contents == before.contents


def test_a_trial_of_photos_alone_keeps_them_too(project):
    project.extract(annotations=[])
    assert len(Cache(project.extract(annotations=[], limit=1)).expressions) == 6


def test_a_rerun_names_what_it_replaces(arca, project):
    project.extract(annotations=[])
    assert "Replaced" not in arca(*project.command_line()).stderr  # the photos gain their phrases
    (project.photos / "0.png").rename(project.photos / "moved.png")
    project.rows[0]["image"] = project.rows[1]["image"] = "moved.png"
    assert "Replaced" not in arca(*project.command_line()).stderr

    project.rows[-1]["bbox"] = [6, 6, 40, 30]
    del project.rows[2]
    noise_photo(99).save(project.photos / "3.png")
    said = arca(*project.command_line()).stderr
    assert "Replaced 2 of the 12 rows" in said
    assert "train: 1 of 8, and it will have 7\n  val: 1 of 4, and it will have 4" in said
    assert "Replaced 1 photos" in said


def test_a_damaged_list_of_photos_does_not_hide_the_rows(arca, project):
    before = Cache(project.extract()).manifest.contents
    (shard,) = project.cache.glob("shards/photos-*")
    shard.write_text("damaged")
    with pytest.raises(ArcaError, match=r"list of photos .* is damaged.* A trial with --limit needs another --out\.$"):
        project.extract(limit=2)
    with pytest.raises(ArcaError, match="has expressions, which would be dropped"):
        project.extract(annotations=[])
    assert "Replaced" not in arca(*project.command_line()).stderr
    assert Cache(project.cache).manifest.contents == before

    shard.write_text("damaged")
    del project.rows[8:]
    assert "Replaced 4 of the 12 rows" in arca(*project.command_line()).stderr
