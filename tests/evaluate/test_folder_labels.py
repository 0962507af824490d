"""`label` on a folder of photos, and `Grounder` on many."""

import json
import shutil
import tarfile
import threading
from io import BytesIO, StringIO
from itertools import count, islice

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from arca.cache import ArcaError
from arca.cache.boxes import xywh_to_xyxy
from arca.cache.folders import DiskFolder
from arca.evaluate import Grounder, label, score_splits
from arca.evaluate.labels.journal import Journal
from arca.evaluate.prediction.phrases import PhraseEncoder
from arca.extract.annotations import read_annotations
from arca.extract.jobs.encoder import PhotoEncoder
from arca.extract.photos.decoding import UnreadablePhotoError
from arca.train import fit
from matches import PHRASES, match_by_length
from project import noise_photo, snapshot

NAMES = [f"{number}.png" for number in range(6)]


@pytest.fixture(autouse=True)
def _matches(monkeypatch):
    match_by_length(monkeypatch)


@pytest.fixture
def run(photo_run):
    return photo_run[1]


@pytest.fixture
def photos(photo_run, tmp_path):
    return shutil.copytree(photo_run[0].photos, tmp_path / "images")


@pytest.fixture(scope="module")
def grounder(photo_run):
    return Grounder(photo_run[1])


@pytest.fixture
def encoded(monkeypatch):
    """The names of the photos that the frozen models have seen."""
    names, encode = [], PhotoEncoder.__call__

    def noting(self, keys, photos, images):
        names.extend(name.strip("'").rpartition("/")[2] for name in photos.names.tolist())
        return encode(self, keys, photos, images)

    monkeypatch.setattr(PhotoEncoder, "__call__", noting)
    return names


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def boxes_of(groundings):
    return [[list(match.bbox) for match in found.matches] for found in groundings]


def interrupt(monkeypatch, after, *arguments, **options):
    add, added = Journal.add, count(1)

    def adding(journal, entry):
        add(journal, entry)
        if next(added) == after:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", adding)
        with pytest.raises(KeyboardInterrupt):
            label(*arguments, **options)


def test_bytes_and_files_give_what_the_path_gives(grounder, photos):
    content, written = (photos / "0.png").read_bytes(), BytesIO()
    written.write(content)  # which leaves it at its end
    with (photos / "0.png").open("rb") as file:
        forms = [photos / "0.png", content, bytearray(content), memoryview(content), written, file]
        assert len({grounder(photo, "left dog") for photo in forms}) == 1
    for photo, message in [(b"no photo", "not in an image format"), (StringIO("x"), '"rb"'), (file, "closed file")]:
        with pytest.raises(ArcaError, match=message):
            grounder(photo, "left dog")


@pytest.mark.parametrize("container", [list, iter, np.array])
def test_many_photos_give_what_each_gives_in_order(grounder, container, monkeypatch):
    frames = [np.array(noise_photo(number)) for number in range(20)]
    expected, calls, encode = [grounder(frame, PHRASES) for frame in frames], [], PhraseEncoder.__call__
    monkeypatch.setattr(PhraseEncoder, "__call__", lambda *arguments: calls.append(1) or encode(*arguments))
    found = list(grounder(container(frames), PHRASES))
    assert (list(map(boxes_of, found)), len(calls)) == (list(map(boxes_of, expected)), 1)
    scores = [[[each.score for each in answers] for answers in both] for both in (found, expected)]
    np.testing.assert_allclose(*scores, atol=2e-4)
    assert len({str(boxes_of(each)) for each in found}) > 1


@pytest.mark.parametrize("kind", ["array", "grey array", "image", "file"])
def test_an_endless_source_that_reuses_its_buffer_is_read_lazily(grounder, kind, tmp_path):
    mode, read = "L" if kind == "grey array" else "RGB", []

    def camera():
        image = noise_photo(0).convert(mode)
        buffer = np.array(image)
        for number in count():
            read.append(number)
            image.paste(noise_photo(number).convert(mode))
            buffer[:] = image
            image.save(tmp_path / "frame.png")
            yield {"image": image, "file": tmp_path / "frame.png"}.get(kind, buffer)

    answers = grounder(camera(), "left dog")
    assert not read
    found = [each.bbox for each in islice(answers, 8)]
    answers.close()
    assert found == [grounder(noise_photo(number).convert(mode), "left dog").bbox for number in range(8)]
    assert len(read) < 50


def test_two_cores_work_at_once_and_give_the_same(run, grounder, monkeypatch):
    frames = [noise_photo(number) for number in range(4)]
    expected, meeting = list(map(boxes_of, grounder(frames, PHRASES))), threading.Barrier(2, timeout=60)
    monkeypatch.setattr("arca.extract.runtime.machine.count_cores", lambda: 2)

    def with_another_worker(photo, groundings):
        meeting.wait()
        return boxes_of(groundings)

    assert list(Grounder(run, many_photos=True).map(with_another_worker, frames, PHRASES)) == expected


def test_photos_may_come_from_a_streamed_archive_and_phrases_from_an_array(grounder, photos, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "tar", photos)
    with tarfile.open(archive, "r|") as members:
        files = (members.extractfile(each) for each in members if each.isfile())
        found = list(grounder.map(lambda _, groundings: boxes_of(groundings), files, np.array(PHRASES)))
    assert found == [boxes_of(each) for each in grounder([photos / name for name in NAMES], PHRASES)]


def test_overlapping_iterators_give_the_threads_back(grounder, photos):
    def threads():
        return torch.get_num_threads(), [
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        ]

    paths, usual = [photos / name for name in NAMES], torch.get_num_threads()
    list(grounder(paths[:1], "dog"))
    with threadpool_limits(2, "blas"):
        torch.set_num_threads(5)
        before, first, second = threads(), grounder(paths, "dog"), grounder(paths, "cat")
        next(first), next(second), first.close()
        meanwhile = threads()
        second.close()
        after = threads()
    torch.set_num_threads(usual)
    assert after == before != meanwhile


def test_an_error_comes_in_its_place(grounder, photos):
    def failing():
        yield photos / "0.png"
        raise OSError("the camera is gone")

    sources = [photos / "0.png", b"no photo", photos / "none.png", grounder.encode(photos / "1.png")]
    for source, error in [(sources, UnreadablePhotoError), (failing(), OSError)]:
        answers = grounder(source, "left dog")
        assert next(answers).text == "left dog"
        with pytest.raises(error):
            next(answers)
    first, damaged, missing, last = grounder.map(lambda photo, _: photo.size, sources, PHRASES)
    assert (first, type(damaged), "none.png" in str(missing), last) == ((70, 90), UnreadablePhotoError, True, (96, 64))


def test_each_photo_and_phrase_has_a_row(run, photos, grounder, tmp_path):
    rows = rows_in(label(run, images=photos, phrases=PHRASES, out=tmp_path / "labels.jsonl"))
    assert [(row["image"], row["text"]) for row in rows] == [(name, text) for name in NAMES for text in PHRASES]
    assert [row["bboxes"] for row in rows[-3:]] == boxes_of(grounder(photos / "5.png", PHRASES))
    assert rows[1] == {"image": "0.png", "text": PHRASES[1], "bboxes": [], "scores": [], "presence": 0.1}
    assert [row["scores"] for row in rows[:3]] == [[0.9, 0.6], [], [0.9]]
    assert {path.name for path in tmp_path.iterdir()} == {"images", "labels.jsonl", ".labels.jsonl.sha256"}

    surer = rows_in(label(run, images=photos, phrases=PHRASES, out=tmp_path / "labels.jsonl", min_score=0.9))
    assert [row["bboxes"] for row in surer] == [row["bboxes"][:1] for row in rows]


def test_every_format_has_the_same_classes_and_boxes_in_other_tools(run, photos, tmp_path, grounder):
    import datumaro
    import supervision

    exif = Image.Exif()
    exif[0x0112] = 6
    noise_photo(9).save(photos / "turned.jpg", exif=exif)
    phrases = ["=dog: [left", *PHRASES[1:], "chat à gauche"]
    expected = {
        path.stem: [
            (each.text, *xywh_to_xyxy(np.array(match.bbox)))
            for each in grounder(path, phrases)
            for match in each.matches
        ]
        for path in photos.iterdir()
    }

    def written(name, file_format=None):
        return label(run, images=photos, phrases=phrases, out=tmp_path / name, file_format=file_format)

    def check(found):
        assert found.keys() == expected.keys()
        for stem, boxes in expected.items():
            # datumaro rounds each corner to two decimals.
            assert sorted(found[stem]) == [pytest.approx(box, abs=0.006) for box in sorted(boxes)]

    coco, yolo = written("coco.json", "coco"), written("labels", "yolo")
    assert json.loads(coco.read_text())["images"][-1] == {"id": 7, "file_name": "turned.jpg", "width": 64, "height": 96}
    for dataset in [
        supervision.DetectionDataset.from_coco(str(photos), str(coco)),
        supervision.DetectionDataset.from_yolo(str(photos), str(yolo), str(yolo / "data.yaml")),
    ]:
        assert dataset.classes == phrases
        check(
            {
                path.rpartition("/")[2].partition(".")[0]: [
                    (phrases[number], *box) for number, box in zip(found.class_id, found.xyxy, strict=True)
                ]
                for path, found in dataset.annotations.items()
            }
        )

    shutil.unpack_archive(written("coco.zip"), tmp_path / "unpacked")
    shutil.copy(yolo / "data.yaml", tmp_path)
    for folder, name in [(tmp_path / "unpacked", "coco"), (tmp_path, "yolo")]:
        dataset = datumaro.Dataset.import_from(str(folder), name)
        assert [each.name for each in dataset.categories()[datumaro.AnnotationType.label]] == phrases
        found = {item.id: [(phrases[box.label], *box.points) for box in item.annotations] for item in dataset}
        check(found)


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json", "labels.csv"])
def test_our_own_formats_are_read_back_as_predictions(run, photos, tmp_path, grounder, name, caplog):
    rows = read_annotations([label(run, images=photos, phrases=PHRASES, out=tmp_path / name)])
    assert [list(map(list, row.boxes)) for row in rows[:3]] == boxes_of(grounder(photos / "0.png", PHRASES))
    assert [(row.score, row.presence) for row in rows[:3]] == [(0.9, 0.95), (0, 0.1), (0.9, 0.95)]
    assert "ignoring" not in caplog.text


def test_a_coco_file_in_which_nothing_was_found_says_so_of_each_photo(run, photos, tmp_path):
    out = label(run, images=photos, phrases=PHRASES[1], out=tmp_path / "none.json", file_format="coco")
    assert not json.loads(out.read_text())["annotations"]
    truth = tmp_path / "val.jsonl"
    truth.write_text("".join(json.dumps({"image": name, "text": PHRASES[1], "bboxes": []}) + "\n" for name in NAMES))
    assert score_splits(out, truth)["splits"]["val"]["n_accuracy"] == 100


def test_photos_without_a_match_are_negatives(run, photos, tmp_path):
    coco = label(run, images=photos, phrases=PHRASES[1], out=tmp_path / "coco.json", file_format="coco")
    content = json.loads(coco.read_text())
    assert ([photo["file_name"] for photo in content["images"]], content["annotations"]) == (NAMES, [])
    yolo = label(run, images=photos, phrases=PHRASES[1], out=tmp_path / "yolo", file_format="yolo")
    assert [(yolo / f"{number}.txt").read_text() for number in range(6)] == [""] * 6


def test_a_rerun_does_only_what_is_left_or_has_changed(run, photos, tmp_path, monkeypatch, encoded):
    options = {"images": photos, "phrases": PHRASES, "out": tmp_path / "labels.jsonl"}
    interrupt(monkeypatch, 4, run, **options)
    assert not options["out"].exists()
    (journal,) = tmp_path.glob(".*/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-5])  # as a kill leaves the entry of 3.png
    noise_photo(30).save(photos / "0.png")
    (photos / "1.png").rename(photos / "00.png")
    encoded.clear()
    resumed = label(run, **options).read_text()
    assert sorted(encoded) == ["0.png", "00.png", "3.png", "4.png", "5.png"]
    assert resumed == label(run, **options | {"out": tmp_path / "whole.jsonl"}).read_text()


def test_other_phrases_or_weights_neither_use_nor_lose_the_work(photo_run, photos, tmp_path, monkeypatch, encoded):
    project, run = photo_run
    options = {"images": photos, "phrases": PHRASES, "out": tmp_path / "labels.jsonl"}
    other_run = fit(project.cache, out=tmp_path / "other", epochs=1, seed=5)
    interrupt(monkeypatch, 5, run, **options)
    for changes in [{"run": run, "phrases": PHRASES[::-1]}, {"run": other_run}]:
        encoded.clear()
        interrupt(monkeypatch, 1, **options | changes)
        assert "0.png" in encoded
    encoded.clear()
    label(run, **options)
    assert encoded == ["5.png"]


def test_unreadable_photos_are_named_and_are_no_negatives(arca, run, photos, tmp_path):
    (photos / "1.png").write_bytes((photos / "1.png").read_bytes()[:100])
    (photos / "link.jpg").symlink_to("nowhere")
    result = arca("label", run, "--images", photos, "--phrase", "left dog", "--out", tmp_path / "labels.jsonl")
    assert (result.exit_code, "1.png: " in result.stderr, "link.jpg: No such" in result.stderr) == (0, True, True)
    assert [row["image"] for row in rows_in(tmp_path / "labels.jsonl")] == [NAMES[0], *NAMES[2:]]


def test_yolo_mirrors_subfolders_and_refuses_clashing_stems(run, photos, tmp_path, encoded):
    options = {"images": photos, "phrases": PHRASES, "file_format": "yolo"}
    (photos / "park").mkdir()
    (photos / "1.png").rename(photos / "park/0.png")
    out = label(run, out=tmp_path / "labels", **options)
    assert (out / "park/0.txt").read_text() not in ("", (out / "0.txt").read_text())
    assert yaml.safe_load((out / "data.yaml").read_text()) == {"nc": 3, "names": dict(enumerate(PHRASES))}
    noise_photo(0).save(photos / "2.jpg")
    encoded.clear()
    with pytest.raises(ArcaError, match=r"2\.jpg and 2\.png"):
        label(run, out=tmp_path / "other", **options)
    assert (encoded, (tmp_path / "other").exists()) == ([], False)


@pytest.mark.parametrize("edited", ["0.txt", "data.yaml", "deep/mine.txt"])
def test_yolo_replaces_only_its_own_untouched_files(run, photos, edited):
    options = {"images": photos, "phrases": PHRASES, "file_format": "yolo", "out": photos}
    label(run, **options)
    (photos / "5.png").unlink()
    label(run, **options)
    assert sorted(path.stem for path in photos.glob("*.txt")) == sorted(path.stem for path in photos.glob("*.png"))
    (photos / "deep").mkdir()
    (photos / edited).write_text("")
    before = snapshot(photos)
    with pytest.raises(ArcaError, match=edited):
        label(run, **options)
    assert snapshot(photos) == before


def test_a_correction_that_is_made_meanwhile_is_kept_and_so_is_the_work(run, photos, tmp_path, monkeypatch, encoded):
    out, add = tmp_path / "labels.csv", Journal.add
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", lambda *arguments: out.write_text("mine") and add(*arguments))
        with pytest.raises(ArcaError, match="move it away"):
            label(run, images=photos, phrases=PHRASES, out=out)
    assert out.rename(tmp_path / "mine.csv").read_text() == "mine"
    encoded.clear()
    label(run, images=photos, phrases=PHRASES, out=out)
    assert (encoded, len(out.read_text().splitlines())) == ([], 1 + 6 * 3)


def test_two_jobs_cannot_share_an_out(run, photos, tmp_path):
    with DiskFolder(tmp_path / ".labels.progress").sole_writer():
        with pytest.raises(ArcaError, match="Another process"):
            label(run, images=photos, phrases=PHRASES, out=tmp_path / "labels")
        assert (tmp_path / ".labels.progress").is_dir()


@pytest.mark.parametrize("words", ["--phrase a --phrase b --phrase c", "--phrase a b c", "--phrase=a b --phrase c"])
def test_phrases_may_follow_one_flag_or_several(arca, monkeypatch, words):
    monkeypatch.setattr("arca.evaluate.label", lambda **options: [options[key] for key in ("run", "cache", "phrases")])
    assert arca("label", "run", *words.split(), "--out", "x").stdout == "['run', None, ('a', 'b', 'c')]\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--images images --phrase dog RUN", "Name RUN before --phrase"),
        ("RUN cache --images images --phrase dog", "takes no cache"),
        ("RUN --split val --images images --phrase dog", "no --split"),
        ("RUN --phrase dog", "Name it with --images"),
        ("RUN --images images", "add --phrase"),
        ("RUN --images images/0.png --phrase dog", "is not a folder"),
        ("RUN --images empty --phrase dog", "no photos in"),
        ("RUN --images images --phrase the dog the cat", "'the' is given twice"),
        ("RUN --images images --phrase ?", "has no word"),
        ("RUN --images images --phrase dog --min-score 80", "from 0 to 1"),
        ("RUN --images images --phrase dog --format yolo", "without the ending .csv"),
        ("RUN --images images --phrase dog --masks", "too long for a spreadsheet"),
        ("RUN --images images --phrase dog --extension x.py", "Leave out --extension"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(arca, run, photos, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    result = arca("label", *(run if word == "RUN" else word for word in command.split()), "--out", "labels.csv")
    assert (result.exit_code > 0, message in result.stderr) == (True, True), result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"images", "empty"}


def test_a_cache_keeps_one_box_a_row_in_yolo_too(run, tmp_path):
    rows = read_annotations([label(run, out=tmp_path / "labels.csv")])
    out = label(run, out=tmp_path / "yolo", file_format="yolo")
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "referent"}
    found = np.loadtxt(out / "0.txt", ndmin=2) * [1, 70, 90, 70, 90]
    expected = [[0, x + w / 2, y + h / 2, w, h] for x, y, w, h in dict.fromkeys(row.bbox for row in rows[:2])]
    np.testing.assert_allclose(found, expected, atol=0.001)

    threshold = sorted(row.score for row in rows)[6]
    surer = rows_in(label(run, out=tmp_path / "surer.jsonl", min_score=threshold))
    assert [row["score"] for row in surer] == [row.score for row in rows if row.score >= threshold]
    assert {(row["text"] == "left dog", len(row["matches"])) for row in surer} <= {(True, 2), (False, 1)}
