"""The plaed preset: whole grids and token states."""

import numpy as np
import pytest
import torch
import transformers

from arca.cache import ArcaError, Cache
from arca.extract.experts.base import in_cells
from arca.extract.sources import Registry
from arca.extract.text.language_model import LanguageModel
from tiny_models import PIECES

pytestmark = pytest.mark.usefixtures("in_pytorch")


def grids(cache_path):
    cache = Cache(cache_path)
    return {each.name: np.asarray(cache.stored_expert(each, cache.photos.ids).cells) for each in cache.settings.experts}


def test_the_detectors_own_pass_gives_the_grid_that_a_second_would(project, monkeypatch):
    loaded, load = [], Registry.load
    monkeypatch.setattr(Registry, "load", lambda self, *rest: loaded.append(self.role) or load(self, *rest))
    together = grids(project.extract_grids(experts=[str(project.models["detr"])]))
    assert "expert" not in loaded

    project.extract_grids(out=project.root / "later", experts=[str(project.models["dinov2"])])
    apart = grids(project.extract_grids(out=project.root / "later"))
    assert together["tiny-detr"].shape == (6, 16, 16, 32)
    np.testing.assert_allclose(apart["tiny-detr"], together["tiny-detr"], atol=1e-2)


def test_a_resnet_alone_serves_from_detr_or_timm(project):
    detr, timm = (str(project.models[name]) for name in ("detr", "timm"))
    for _ in range(2):
        found = grids(project.extract_grids(experts=[detr, f"{detr}:backbone", timm]))
    assert list(found) == ["tiny-detr", "tiny-detr:backbone", "tiny-timm"]
    assert not np.allclose(found["tiny-detr"], found["tiny-detr:backbone"])
    with pytest.raises(ArcaError, match="goes after the name of a DETR"):
        project.extract_grids(experts=[f"{timm}:backbone"])


def test_cells_tile_the_photo_whatever_its_shape():
    grid = torch.zeros(1, 1, 6, 20)
    grid[..., :3, 15:] = 1
    assert in_cells(grid, 4)[0, ..., 0].round().tolist() == [[0, 0, 0, 1]] * 2 + [[0] * 4] * 2


def test_states_are_the_language_models_with_a_word_as_the_mean_of_its_pieces(project):
    cache = Cache(project.extract_grids())
    pieces = [PIECES.index(each) for each in ["[CLS]", "t", "##h", "##e", "c", "##u", "##p", "b", "##y", "a"]]
    with torch.no_grad():
        whole = transformers.BertModel.from_pretrained(project.models["bert"])(torch.tensor([pieces]))[0][0]
    expected = torch.stack([each.mean(0) for each in whole.split([1, 3, 3, 2, 1])])
    stored = cache.stored_states(["left dog", "the cup by a"])
    assert stored.phrases.tolist() == ["left dog", "", "", "the cup by a", "", "", "", ""]
    np.testing.assert_allclose(np.asarray(stored.states)[3:], expected, atol=3e-2)


def test_only_new_phrases_go_through_the_language_model(project, monkeypatch):
    project.extract_grids()
    seen, forward = [], LanguageModel.forward
    monkeypatch.setattr(LanguageModel, "forward", lambda self, phrases: seen.extend(phrases) or forward(self, phrases))
    project.rows[0]["text"], project.rows[1]["text"] = "LEFT, dog", "a new one"
    project.extract_grids()
    project.extract_grids()
    assert seen == [["a", "new", "one"]]


def test_token_states_that_were_finished_outlast_ctrl_c(project, monkeypatch):
    def then_interrupt(self, phrase_ids, tables=LanguageModel.tables):
        yield from tables(self, phrase_ids)
        raise KeyboardInterrupt

    monkeypatch.setattr(LanguageModel, "tables", then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        project.extract_grids()
    monkeypatch.delattr(LanguageModel, "tables")  # the rerun must not need it
    assert Cache(project.extract_grids()).stored_states(["left dog"]).phrases.tolist() == ["left dog", "", ""]


def test_plain_word_vectors_have_no_states(project):
    (glove := project.root / "glove.txt").write_text("left 1 2 3\ndog 3 2 1\n")
    with pytest.raises(ArcaError, match="should be a language model"):
        project.extract_grids(words=str(glove))
