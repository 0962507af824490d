"""Predicting in other languages, and naming the words that a run cannot know."""

import json
import shutil

import pytest

from arca.cache.settings import TextSettings
from arca.cache.tables import Words, strings
from arca.evaluate import Grounder, export, label
from arca.extract.annotations import read_annotations
from arca.extract.text import vectors
from arca.extract.text.unknown import UnknownWords
from arca.train import fit
from project import Project, noise_photo
from watching import watched


@pytest.fixture(scope="module")
def runs(tmp_path_factory, models):
    """An English run and a multilingual one, on one cache."""
    project = Project(tmp_path_factory.mktemp("languages"), models)
    project.rows[0]["text"], project.rows[-1]["text"] = "the aardvark", "the pangolin"
    project.rows[-2]["text"] = "左边的长颈鹿!"
    english = fit(project.extract(), out=project.root / "english", epochs=1)
    return project, english, fit(project.extract_multilingual(), out=project.root / "multilingual", epochs=2)


def test_a_multilingual_export_picks_what_label_picks(runs, tmp_path):
    project, _, run = runs
    labels = read_annotations([label(run, out=tmp_path / "labels.jsonl")])
    grounder = Grounder(export(run, out=tmp_path / "export").rename(tmp_path / "moved"), device="cpu")
    assert grounder.features.text.source.startswith(str(tmp_path / "moved"))
    found = [grounder(project.photos / row.image, row.text) for row in labels]
    assert [each.bbox for each in found] == [row.bbox for row in labels]
    assert [each.score for each in found] == pytest.approx([row.score for row in labels], abs=2e-4)
    assert (found[-2].subject_words, found[-2].subject) == ((0, 3), "左边的长颈鹿")


def test_predict_needs_no_model_library_and_no_network_even_for_new_words(runs, tmp_path):
    project, english, multilingual = runs
    photo, phrase, run_folders = project.photos / "1.png", "left wombat", [english, export(multilingual, out=tmp_path)]
    result, seen = watched(*(["predict", run, photo, phrase, "--json", "--device=cpu"] for run in run_folders))
    assert not {"timm", "torch._dynamo", "torchvision", "transformers"} & {*seen["modules"]}
    assert not seen["events"]
    # The vision models are under way before torch is imported.
    assert seen["modules"].index("openvino") < seen["modules"].index("torch._C")
    printed = [json.loads(f"{each}]") for each in result.stdout.split("\n]")[:2]]
    for (found,), run in zip(printed, run_folders, strict=True):
        wanted = Grounder(run, device="cpu")(photo, phrase)
        assert (found["bbox"], found["score"]) == (list(wanted.bbox), pytest.approx(wanted.score, abs=2e-4))


def test_a_multilingual_run_names_only_what_it_cannot_tokenise(runs):
    found = Grounder(runs[2], device="cpu")(noise_photo(0), ["der Hund in der Mitte", "左边的狗", "левая dog"])
    assert [each.unknown_words for each in found] == [(), (), ("левая",)]


def test_an_english_run_names_what_it_was_not_trained_on_and_cannot_know(runs):
    phrases = {
        "the Hund in the Mitte, the Hund": ("hund", "mitte"),
        "左边的狗": ("左", "边", "的", "狗"),
        "the aardvark by the aardvarks": (),  # a train phrase has it
        "the pangolin": ("pangolin",),  # only a val phrase has it
        "the leftmost cat": (),  # made phrases have it
    }
    found = Grounder(runs[1], device="cpu")(noise_photo(0), list(phrases))
    assert {each.text: each.unknown_words for each in found} == phrases


def test_an_older_run_knows_only_the_words_of_made_phrases(runs, tmp_path):
    file = shutil.copytree(runs[1], tmp_path / "run") / "run.json"
    record = json.loads(file.read_text())
    del record["train_phrase_words"], record["features"]["text"]["word_vectors"]
    file.write_text(json.dumps(record | {"format_version": 3}))
    assert Grounder(file.parent, device="cpu")(noise_photo(0), "leftmost aardvark").unknown_words == ("aardvark",)


def test_predict_prints_the_unknown_words_and_the_remedy(arca, runs):
    command = "predict", runs[1], runs[0].photos / "0.png", "left dog"
    assert "multilingual" not in arca(*command).stdout
    last_line = arca(*command, "linker Hund").stdout.splitlines()[-1]
    assert "these words: linker, hund." in last_line
    assert "--preset multilingual" in last_line
    printed = json.loads(arca(*command, "linker Hund", "--json").stdout)
    assert [each["unknown_words"] for each in printed] == [[], ["linker", "hund"]]


def unknown_among(words, source, trained_on=(), **changes):
    settings = TextSettings(**dict(vectors.describe_words(str(source), [])) | changes, max_tokens=0, spans="rules")
    loaded = vectors.load_words(settings)
    return UnknownWords(settings, loaded, trained_on)(Words(strings(words), loaded.vectors(words)))


def test_a_table_knows_whole_pieces_and_their_inflections_in_the_latin_script(models):
    known = ["", "dog", "dogs", "dogged", "lefter", "grazing", "fluffiest"]
    unknown = {"doge", "hund", "as", "狗", "кот"}
    assert unknown_among([*known, *unknown], models["encoder"], ["graze", "fluffy"]) == unknown
    assert unknown_among([*known, *unknown], models["encoder"], name="a-multilingual-table") == {"кот"}


def test_a_file_of_vectors_knows_the_words_that_it_has(tmp_path):
    (tmp_path / "glove.txt").write_text("hund 1 2\ndog 3 4\n")
    assert unknown_among(["", "hund", "dog", "dogs"], tmp_path / "glove.txt") == {"dogs"}
