"""The requests and answers, as OpenAPI describes them. `Grounding.to_json` writes the answers, and a test compares."""

from typing import Any, Literal

from pydantic import Field

from arca.cache.records import Record
from arca.evaluate.serving.limits import LONGEST_PHRASE, Limits

REFUSALS = {
    400: "The photo cannot be read, or a field is missing or wrong.",
    403: "A browser sent the request for another site's page.",
    408: "The upload took too long.",
    413: "There are too many bytes, pixels or phrases, or a phrase is too long.",
    415: "The body is not a multipart form.",
    503: "The queue or the memory is full.",
}


class Mask(Record):
    """An outline in COCO's run-length form, which `pycocotools.mask.decode` reads."""

    size: tuple[int, int] = Field(description="The photo's height and width.")
    counts: str


class Detection(Record):
    """One object in the photo."""

    bbox: tuple[float, float, float, float] = Field(
        description="x, y, width and height, in the pixels of the photo after its EXIF rotation.",
        examples=[[385.5, 60.0, 215.0, 297.2]],
    )
    score: float = Field(description="The probability that the phrase means this.")
    class_name: str | None = Field(description="The detector's, if it has classes.")
    mask: Mask | None = Field(None, description="Only from a server that was started with --masks.")


class Grounding(Detection):
    """The answer to one phrase. Its own box is the best single guess, which there is even if nothing fits."""

    text: str = Field(description="The phrase, as it was sent.")
    matches: list[Detection] = Field(description="What the phrase refers to: none, one or several, best first.")
    presence: float | None = Field(description="The chance that anything fits. Null for a run that cannot tell.")
    subject: str
    subject_span: tuple[int, int] = Field(description="The subject's start and end among the phrase's code points.")
    related: Detection | None = Field(description="The other object of the best guess's strongest relation.")
    alternatives: list[Detection] = Field(description="Empty, as it is from `predict` without --top.")
    unknown_words: list[str] = Field(description="The words that the run cannot know, in lower case.")


class Health(Record):
    """What is being served."""

    status: Literal["ok"] = "ok"
    run: str = Field(description="The name of the run's folder.")
    masks: bool
    max_words: int | None = Field(description="How many of a phrase's words the run reads. Null for all.")
    limits: Limits
    queue: int = Field(0, description="The requests that are being uploaded, waiting or being answered.")


class Refusal(Record):
    """Why a request was not answered."""

    detail: str = Field(description="The cause and the remedy, as plain text.")


def request_body(limits: Limits) -> dict[str, Any]:
    """Describe the form of `POST /predict`."""
    phrase = {"type": "string", "maxLength": LONGEST_PHRASE, "examples": ["the dog on the left"]}
    fields = {
        "photo": {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"},
        "phrase": {"type": "array", "items": phrase, "minItems": 1, "maxItems": limits.max_phrases},
    }
    form = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    encoding = {"phrase": {"explode": True}}  # or Swagger UI would join the phrases with commas
    return {"required": True, "content": {"multipart/form-data": {"schema": form, "encoding": encoding}}}
