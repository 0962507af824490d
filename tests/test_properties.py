"""Properties that hold for any input. The examples are the same in every run."""

import contextlib
import csv
import json
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from arca.cache import ArcaError
from arca.cache.boxes import fit_into_photo, overlaps, xywh_to_xyxy, xyxy_to_xywh
from arca.cache.shards import ShardFolder, index_shards
from arca.cache.tables import AnchorFeatures, strings
from arca.extract.annotations import read_annotations

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
any_boxes = arrays(np.float32, (5, 4), elements=st.floats(-1e5, 1e5, width=32))
photo_sizes = st.tuples(st.integers(1, 20_000), st.integers(1, 20_000))
rows = st.fixed_dictionaries(
    {
        "image": st.from_regex(r"[a-z][\w ,\"]{0,8}\.jpg", fullmatch=True),
        "text": st.builds("a{}z".format, text.filter(lambda each: "\r" not in each)),
        "bbox": st.lists(st.floats(2, 5000), min_size=4, max_size=4),
        "split": st.sampled_from(["train", "val", "testA"]),
    }
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(any_boxes, photo_sizes)
def test_any_box_fits_its_photo_and_survives_being_written(boxes, size):
    fitted = fit_into_photo(boxes, size)
    assert (fitted >= 0).all()
    assert (fitted[:, 2:] <= size).all()
    assert (xyxy_to_xywh(fitted)[:, 2:] >= 1).all()
    assert np.array_equal(fit_into_photo(fitted, size), fitted)
    assert np.array_equal(xywh_to_xyxy(np.array(json.loads(json.dumps(xyxy_to_xywh(fitted).tolist())))), fitted)


@seeded
@given(any_boxes, any_boxes, photo_sizes)
def test_iou_is_symmetric_and_bounded(first, second, size):
    first, second = fit_into_photo(first, size), fit_into_photo(second, size)
    both_ways = overlaps(first, second), overlaps(second, first)
    assert np.array_equal(*both_ways)
    assert np.array_equal(both_ways[0] == 1, (first == second).all(1))
    assert ((both_ways[0] >= 0) & (both_ways[0] <= 1)).all()


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
@seeded
@given(arrays(np.float16, array_shapes(min_dims=3, max_dims=3)), st.data())
def test_any_rows_come_back_bit_for_bit_from_any_division_into_shards(store, features, data):
    count = len(features)
    table = AnchorFeatures(strings(data.draw(st.lists(text, min_size=count, max_size=count))), features)
    parts = np.array_split(np.arange(count), data.draw(st.integers(1, count)))
    wanted = np.array(data.draw(st.lists(st.integers(0, count - 1))), int)
    with TemporaryDirectory() as cache:
        shards = ShardFolder(cache, store)
        written = [shards.write("test", table.take(part)) for part in parts]
        whole = AnchorFeatures.join([shards.read(shard, AnchorFeatures) for shard in written]).take(wanted)
        by_row = index_shards(shards, written, AnchorFeatures).take(wanted).in_memory()
    for back in (whole, by_row):
        assert back.photo_ids.tolist() == table.photo_ids[wanted].tolist()
        assert back.features.tobytes() == features[wanted].tobytes()


@seeded
@given(st.lists(rows, min_size=1, max_size=4), st.booleans())
def test_json_lines_and_csv_give_the_rows_that_were_written(folder, written, as_ascii):
    (folder / "rows.jsonl").write_text(
        "".join(json.dumps(row, ensure_ascii=as_ascii) + "\n" for row in written), "utf-8"
    )
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        lines = ([row["image"], row["text"], *row["bbox"], row["split"]] for row in written)
        csv.writer(file).writerows([["image", "text", *"xywh", "split"], *lines])
    for name in ("rows.jsonl", "rows.csv"):
        read = read_annotations([folder / name])
        assert [{"image": r.image, "text": r.text, "bbox": list(r.bbox), "split": r.split} for r in read] == written


KEYS = ["image", "text", "bbox", "split", "images", "annotations", "img_id", "sents", "iid", "refs", "caption", "train"]
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
)


@settings(seeded, max_examples=400)
@given(
    st.binary(max_size=60) | any_json.map(lambda each: json.dumps(each).encode()),
    st.sampled_from([".json", ".jsonl", ".csv"]),
)
def test_any_file_gives_rows_or_a_message(folder, content, suffix):
    (path := folder / f"any{suffix}").write_bytes(content)
    with contextlib.suppress(ArcaError):
        assert all(row.image for row in read_annotations([path]))
