"""Results that are kept between commands."""

import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from arca.cache import ArcaError
from arca.cache.files import file_digest
from arca.extract import sources
from arca.extract.runtime import keeping
from arca.extract.text import vectors
from arca.extract.text.word_encoder import SpellingEncoder, WordEncoder


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("ARCA_GRAPHS", str(tmp_path / "kept"))
    monkeypatch.setattr(keeping, "QUICKLY_HASHED", 0)
    return tmp_path / "kept"


def test_a_result_is_computed_again_only_if_it_is_damaged(kept):
    compute = Mock(return_value=b"result")
    assert [keeping.remembered(compute, ["key"]) for _ in range(2)] == [b"result"] * 2
    assert compute.call_count == 1
    (file,) = kept.glob("*/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert keeping.remembered(compute, ["key"]) == b"result"


def test_a_folder_that_cannot_be_written_costs_only_time(kept):
    kept.write_text("a file, since root may write to any folder")
    assert keeping.remembered(lambda: b"result", ["key"]) == b"result"


def test_a_file_is_hashed_once_and_again_if_it_is_replaced_by_one_of_its_size_and_date(tmp_path, monkeypatch):
    monkeypatch.setattr(keeping, "file_digest", hashing := Mock(side_effect=file_digest))
    for content in (b"first", b"other"):
        (new := tmp_path / "new").write_bytes(content)
        os.utime(new, (1, 1))
        file = new.replace(tmp_path / "weights")
        assert [keeping.remembered_digest(file) for _ in range(2)] == [file_digest(file)] * 2
    assert hashing.call_count == 2


def test_verifying_a_model_finds_damage_that_left_no_trace(models, monkeypatch):
    settings = vectors.describe_words(str(models["bert"]), [])
    for module in (keeping, sources):
        monkeypatch.setattr(module, "file_digest", lambda path: "of a disk that has decayed")
    assert vectors.REGISTRY.verified_path(settings) == models["bert"]
    with pytest.raises(ArcaError, match="no longer has the weights"):
        vectors.REGISTRY.verified_path(settings, afresh=True)


def test_an_encoders_centre_is_computed_once_for_its_weights(models, tmp_path, monkeypatch):
    folder = shutil.copytree(models["encoder"], tmp_path / "encoder")
    centre = WordEncoder(models["encoder"]).centre
    with monkeypatch.context() as patch:
        patch.delattr(SpellingEncoder, "forward")
        np.testing.assert_array_equal(WordEncoder(folder).centre, centre)
    shutil.copytree(models["bert"], folder, dirs_exist_ok=True)
    assert WordEncoder(folder).centre.shape == (12,) != centre.shape
