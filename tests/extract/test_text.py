import numpy as np
import pytest
from safetensors.numpy import load_file

import scenes
from arca.cache import ArcaError, Cache
from arca.extract.presets import choose_preset
from arca.extract.text import spans, vectors
from arca.extract.text.languages import is_plainly_foreign
from arca.extract.text.span_rules import subject_span
from arca.extract.text.tokens import character_span, split_words, tokenize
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
    ("text", "words", "as_given"),
    [
        ("左边的长颈鹿。", "左边 的 长颈鹿", "左边 的 长颈鹿"),
        ("The 2nd 𠮷, T恤!", "the 2nd 𠮷 t 恤", "The 2nd 𠮷 T 恤"),
        ("ｶﾞｲﾄﾞの左側のキリン", "ガイド の 左側 の キリン", "ｶﾞｲﾄﾞ の 左側 の キリン"),
        ("แมวสีดำทางซ้าย", "แมว สี ดำ ทาง ซ้าย", "แมว สี ดำ ทาง ซ้าย"),
    ],
)
def test_a_dictionary_finds_real_words_and_their_places(text, words, as_given):
    assert split_words(text, by_dictionary=True) == words.split()
    places = [character_span(text, each, each + 1, by_dictionary=True) for each in range(len(words.split()))]
    assert [text[start:end] for start, end in places] == as_given.split()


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
    phrases = tokenize(["dog", "on the far left " * 5 + "dog"], 15)
    assert (phrases.tokens > 0).sum(1).tolist() == [1, 15]
    assert spans.SubjectFinder("rules")(phrases.phrases).tolist() == [[0, 1], [0, 15]]


def test_a_word_is_the_mean_of_its_pieces(models):
    table = load_file(models["bert"] / "model.safetensors")["embeddings.word_embeddings.weight"]
    dog, plural = table[PIECES.index("dog")], table[PIECES.index("##s")]
    found = EmbeddingTable(models["bert"], scenes.SETTINGS.text).vectors(["", "dog", "dogs", "犬"])
    np.testing.assert_allclose(found, [0 * dog, dog, (dog + plural) / 2, 0 * dog])


def vectors_from(source, words):
    return vectors.REGISTRY.load(vectors.describe_words(str(source), [])).vectors(words).tolist()


@pytest.mark.parametrize("start", ["", "\ufeff", "4 2\n"])
@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
def test_glove_from_a_text_file(tmp_path, start, line_end):
    text = start + "the 1 2\nat name@domain.com 7 7\ncafé -3e0 4\nat\t5\t6\n\n".replace("\n", line_end)
    (tmp_path / "glove.txt").write_bytes(text.encode())
    found = vectors_from(tmp_path / "glove.txt", ["", "4", "at", "café", "dog", "the"])
    assert found == [[0, 0], [0, 0], [5, 6], [-3, 4], [0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("content", "line"), [(b"the 1 2\ndog 3", 2), (b"PK\x03\x04\xff", 1), (b"a b c", 1), (b"dog 1 nan", 1), (b"", 1)]
)
def test_what_is_not_glove_is_refused(tmp_path, content, line):
    (tmp_path / "glove.txt").write_bytes(content)
    with pytest.raises(ArcaError, match=f"glove.txt, line {line}: not GloVe's format"):
        vectors_from(tmp_path / "glove.txt", ["", "dog"])


def test_the_vectors_of_a_spacy_model(tmp_path):
    import spacy

    model = spacy.blank("en")
    model.to_disk(tmp_path / "without")
    model.vocab.set_vector("dog", np.array([1, 2], "f4"))
    model.to_disk(tmp_path / "with")
    assert vectors_from(tmp_path / "with", ["", "cat", "dog"]) == [[0, 0], [0, 0], [1, 2]]
    with pytest.raises(ArcaError, match="has no word vectors"):
        vectors_from(tmp_path / "without", ["dog"])


def test_a_missing_spacy_model_gives_the_install_command(monkeypatch):
    with pytest.raises(ArcaError, match="python -m spacy download xx_no_such_lg"):
        vectors.describe_words("xx_no_such_lg", [])
    monkeypatch.setattr(spans, "PARSER_MODEL", "xx_no_such_sm")
    with pytest.raises(ArcaError, match="python -m spacy download xx_no_such_sm"):
        spans.describe_spans("parser")


@pytest.mark.usefixtures("parser_model")
def test_the_parsers_chunk_or_else_the_whole_phrase():
    phrases = [tuple(text.split()) for text in ("behind the car a tall man is running", "second from left", "")]
    assert spans.SubjectFinder(spans.describe_spans("parser"))(phrases).tolist() == [[3, 6], [0, 3], [0, 0]]


def test_multilingual_words_take_the_whole_phrase_as_subject(project):
    chosen = choose_preset("paper", words="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    project.rows[0]["text"] = "der Hund in der Mitte"
    assert Cache(project.extract(spans=chosen.spans)).expressions.subject_spans[0].tolist() == [0, 5]


def test_unknown_words_are_reported(arca, project):
    project.rows = [{"image": "0.png", "text": "dog " * 20}, {"image": "1.png", "text": "犬 犬 犬 犬 犬"}]
    report = arca(*project.command_line()).stderr
    assert "20.0% of their words are unknown to tiny-bert" in report


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["zebra", "pizza", "sofa", "banana"], False),
        (["giraffe eating leaves", "pizza slice", "parked motorcycle", "wooden bench"], False),
        (["linker Hund", "die Tasse rechts"], True),
        (["左边的狗"], True),
        (["ยีราฟทางซ้าย"], True),
        (["la mujer con el paraguas", "perro de la izquierda"], True),
        (["guy in blk shrt", "girafe on rite", "lady w umbrela", "2nd zebra frm lft"], False),
        (["pinot noir", "sauvignon blanc"] * 500, False),
        (["canis lupus", "felis catus", "panthera leo"], False),
        (["1 2 3"], False),
        ([""], False),
    ],
)
def test_only_plainly_foreign_phrases_are_taken_for_such(texts, expected):
    assert is_plainly_foreign(texts) == expected
