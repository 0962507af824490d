"""Facts about COCO, whose photos the RefCOCO sets describe and most public detectors were trained on."""

import re

CLASSES = tuple(
    name.replace("_", " ")
    for name in """person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant stop_sign
    parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase
    frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle
    wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair
    couch potted_plant bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
    refrigerator book clock vase scissors teddy_bear hair_drier toothbrush""".split()  # noqa: SIM905
)
# The names that Pascal VOC, Darknet and their heirs, such as RT-DETR's checkpoints, have for some of them.
OTHER_NAMES = {
    "aeroplane": "airplane",
    "doughnut": "donut",
    "hairdryer": "hair drier",
    "motorbike": "motorcycle",
    "people": "person",
    "sofa": "couch",
    "tvmonitor": "tv",
}
BY_LETTERS = {name.replace(" ", ""): name for name in CLASSES} | OTHER_NAMES
PHOTO_NAME = re.compile(r"(?:^|[/\\])(?:COCO_[a-z]+\d{4}_)?000000(\d{6})\.jpg$", re.IGNORECASE)


def coco_class(name: str) -> str | None:
    """Return COCO's own name for a class, however a checkpoint spells it: diningtable, Dining_Table or tv/monitor."""
    return BY_LETTERS.get(re.sub(r"[\W_]", "", name.lower()))


def coco_id(name: str) -> int | None:
    """Return the id in a COCO photo's file name, or None for any other name.

    The 2014 download has COCO_train2014_000000000072.jpg, and 2017's has 000000000072.jpg.
    """
    match = PHOTO_NAME.search(name)
    return int(match[1]) if match else None


def coco_name(photo_id: int) -> str:
    """Return a photo's file name in train2014, where all of the RefCOCO sets' photos are."""
    return f"COCO_train2014_{photo_id:012d}.jpg"
