"""What CVAT does with a file of labels, by way of datumaro, with which it imports and exports."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

CORRECTED_BOX = (1, 2, 30, 40)


def correct_in_datumaro(archive, out, kept, corrections=1):
    """Keep the boxes of some photos, move the first few, and export an archive. Returns the boxes that came in."""
    import datumaro

    with TemporaryDirectory() as scratch:
        shutil.unpack_archive(archive, Path(scratch, "in"))
        dataset = datumaro.Dataset.import_from(str(Path(scratch, "in")), "coco")
        items, categories = list(dataset), dataset.categories()
        imported = [
            (item.id, box.attributes["text"], tuple(box.get_bbox())) for item in items for box in item.annotations
        ]
        for item in items:
            if item.id + item.media.ext not in kept:
                item.annotations.clear()
        for box in [box for item in items for box in item.annotations][:corrections]:
            box.points = datumaro.Bbox(*CORRECTED_BOX).points
        datumaro.Dataset.from_iterable(items, categories=categories).export(str(Path(scratch, "out")), "coco_instances")
        shutil.make_archive(str(out.with_suffix("")), "zip", Path(scratch, "out"))
    return imported
