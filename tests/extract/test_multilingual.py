"""The multilingual preset: its word vectors, and when extraction chooses it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoModel, DistilBertConfig, DistilBertForMaskedLM

from arca.cache import ArcaError, Cache
from arca.extract.annotations import Row
from arca.extract.presets import PRESETS
from arca.extract.text import vectors, word_encoder
from arca.extract.text.languages import foreign_files
from arca.extract.text.word_encoder import CENTRE_WORDS, SpellingEncoder, WordEncoder

GERMAN = ["der Hund in der Mitte", "die Tasse rechts neben dem Teller"]


def test_a_word_is_the_mean_state_of_both_spellings_less_the_centre(models):
    folder = models["encoder"]
    model, tokenizer = AutoModel.from_pretrained(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))

    def mean_state(word):
        inputs = [torch.tensor([tokenizer.encode(each).ids]) for each in (word, word.capitalize())]
        return np.mean([model(each).last_hidden_state[0].mean(0).detach().numpy() for each in inputs], 0)

    centre = np.mean([mean_state(word) for word in CENTRE_WORDS.split()], 0)
    words = ["dog", "cat", "giraffe", "长颈鹿"]
    found = WordEncoder(folder).vectors(["", "кот", *words])
    assert not found[:2].any()
    np.testing.assert_allclose(found[2:], [mean_state(word) - centre for word in words], atol=1e-5)


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_a_distilbert_with_a_head_and_in_half_precision_gives_what_transformers_gives(tmp_path, activation):
    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=30, dim=12, n_layers=2, n_heads=3, hidden_dim=8, activation=activation)
    model = DistilBertForMaskedLM(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)  # As transformers starts them, attention is even and norms do nothing.
    model.half().save_pretrained(tmp_path)
    pieces = torch.randint(30, (4, 5))
    expected = model.float().eval().distilbert(pieces).last_hidden_state.mean(1)
    torch.testing.assert_close(SpellingEncoder(tmp_path)(pieces), expected)


def test_an_encoder_with_missing_or_damaged_weights_is_refused(models, tmp_path):
    file = shutil.copytree(models["encoder"], tmp_path / "encoder") / "model.safetensors"
    weights = load_file(models["encoder"] / file.name)
    del weights["transformer.layer.0.ffn.lin2.bias"]
    save_file(weights, file)
    with pytest.raises(ArcaError, match=r"lacks these weights:\s+transformer.layer.0.ffn.lin2.bias"):
        WordEncoder(file.parent)
    file.write_bytes(b"cut off")
    with pytest.raises(ArcaError, match="are damaged"):
        WordEncoder(file.parent)


def test_threads_get_the_same_vectors_whatever_the_batch_and_the_memory(models, monkeypatch):
    words = [first + "xyz"[:length] for first in "abcdefgh" for length in range(4)]
    together = WordEncoder(models["encoder"]).vectors(words)
    monkeypatch.setattr(word_encoder, "REMEMBERED", 5)
    encoder = WordEncoder(models["encoder"])
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda word: encoder.vectors([word])[0], words * 2))
    np.testing.assert_allclose(alone, np.tile(together, (2, 1)), atol=1e-5)
    encoder.vectors(words[:3])
    encoder.model = None
    np.testing.assert_allclose(encoder.vectors(words[:3]), together[:3], atol=1e-5)


def test_the_preset_differs_from_the_default_in_its_words_alone():
    words = {"words": "multilingual", "word_vectors": "encoder", "spans": "whole"}
    assert dict(PRESETS["multilingual"]) == dict(PRESETS["default"]) | words


def test_the_cache_has_real_words_and_the_encoders_vectors(project, caplog):
    project.rows[0]["text"] = "左边的长颈鹿"
    cache = Cache(project.extract_multilingual())
    rows, words = cache.expressions, cache.words
    assert words.words[rows.tokens[0, :3]].tolist() == ["左边", "的", "长颈鹿"]
    assert rows.subject_spans[0].tolist() == [0, 3]
    expected = WordEncoder(project.models["encoder"]).vectors(words.words.tolist())
    np.testing.assert_allclose(words.vectors, expected, atol=1e-5)
    project.extract_multilingual(preset=None, max_words=3)
    assert "1 of 12 phrases are cut" not in caplog.text
    assert "6 of 12 phrases are cut" in caplog.text  # those about the cup, and not the six Chinese characters


def test_the_preset_needs_a_language_model(project):
    (project.root / "glove.txt").write_text("dog 1 2\n")
    with pytest.raises(ArcaError, match="encodes each word, so --words should be a language model"):
        project.extract_multilingual(words=str(project.root / "glove.txt"))


@pytest.fixture
def tiny_words(project, monkeypatch):
    """The presets' own words are the tiny models."""
    monkeypatch.setitem(vectors.REGISTRY.aliases, "minilm", str(project.models["bert"]))
    monkeypatch.setitem(vectors.REGISTRY.aliases, "multilingual", str(project.models["encoder"]))


def in_german(project):
    for number, row in enumerate(project.rows):
        row["text"] = GERMAN[number % 2]


@pytest.mark.usefixtures("tiny_words")
@pytest.mark.parametrize(
    ("is_german", "flags", "chosen", "said"),
    [
        (True, {}, "multilingual", "rows.jsonl are not English, so this cache gets --preset multilingual"),
        (True, {"preset": "default"}, "minilm", "Run this again with --words multilingual"),
        (True, {"words": "minilm"}, "minilm", "Run this again with --words multilingual"),
        (False, {}, "minilm", None),
    ],
)
def test_a_new_cache_in_another_language_takes_the_preset(project, caplog, is_german, flags, chosen, said):
    if is_german:
        in_german(project)
    settings = Cache(project.extract(**{"words": None} | flags)).settings
    expected = {"multilingual": ("encoder", "whole"), "minilm": ("table", "rules")}[chosen]
    assert (settings.text.name, settings.text.word_vectors, settings.text.spans) == (chosen, *expected)
    assert settings.detector.top_k == 5
    assert [said in each for each in caplog.messages if "not English" in each] == [True] * bool(said)


@pytest.mark.usefixtures("tiny_words")
def test_an_english_cache_stays_so_and_the_remedy_works(project, caplog):
    project.extract(words=None)
    in_german(project)
    assert Cache(project.extract(words=None)).settings.text.name == "minilm"
    assert "Run this again with --words multilingual" in caplog.text
    caplog.clear()
    assert Cache(project.extract(words="multilingual")).settings.text.word_vectors == "encoder"
    assert "not English" not in caplog.text


@pytest.mark.usefixtures("tiny_words")
def test_each_whole_file_is_judged_even_in_a_trial(project):
    german = project.root / "german.jsonl"
    german.write_text("".join(json.dumps({"image": "3.png", "text": text}) + "\n" for text in GERMAN))
    cache = Cache(project.extract(annotations=[project.annotations, german], words=None, limit=1))
    assert GERMAN[0] not in cache.expressions.texts.tolist()
    assert cache.settings.text.name == "multilingual"


def test_many_small_files_are_judged_as_one():
    rows = [Row(f"{number}.json", "0.png", "the left dog", file=f"{number}.json") for number in range(30)]
    rows[0].text = GERMAN[1]
    assert (foreign_files(rows[:5]), foreign_files(rows)) == (["0.json"], [])
