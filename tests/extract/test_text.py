import numpy as np
import pytest
from safetensors.numpy import load_file

import scenes
from arca.extract.text.spans import subject_span
from arca.extract.text.tokens import split_words, tokenize
from arca.extract.text.vectors import EmbeddingTable
from tiny_models import PIECES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  The MAN,\tin a T-shirt!", ["the", "man", "in", "a", "t", "shirt"]),
        ("cafe\u0301\u00a0\ufb01sh", ["café", "fish"]),
        ("बायाँ कुत्ता", ["बायाँ", "कुत्ता"]),
        ("左の犬", ["左", "の", "犬"]),
    ],
)
def test_words(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize(
    ("phrase", "subject"),
    [
        ("the young man standing by the table", "young man"),
        ("left guy", "left guy"),
        ("kid stealing treats", "kid"),
        ("on the left a man holding a dog", "man"),
        ("second from left", "second from left"),
        ("smiling woman who sits", "smiling woman"),
        ("tall building behind the bus", "tall building"),
        ("bottom half of sandwich near plate", "bottom half of sandwich"),
        ("the", "the"),
    ],
)
def test_subjects(phrase, subject):
    assert " ".join(phrase.split()[slice(*subject_span(phrase.split()))]) == subject


def test_a_long_phrase_is_cut_and_its_subject_stays_inside():
    phrases = tokenize(["dog", "on the far left " * 5 + "dog"], scenes.SETTINGS.text)
    assert phrases.cut.tolist() == [False, True]
    assert (phrases.tokens > 0).sum(1).tolist() == [1, 15]
    assert phrases.subject_spans.tolist() == [[0, 1], [0, 15]]


def test_a_word_is_the_mean_of_its_pieces(models):
    table = load_file(models["bert"] / "model.safetensors")["embeddings.word_embeddings.weight"]
    dog, plural = table[PIECES.index("dog")], table[PIECES.index("##s")]
    vectors = EmbeddingTable(models["bert"], scenes.SETTINGS.text).vectors(["", "dog", "dogs", "犬"])
    np.testing.assert_allclose(vectors, [0 * dog, dog, (dog + plural) / 2, 0 * dog])
