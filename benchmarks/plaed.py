"""Writes PLAED's part of the results page: with boxes, self-trained, and without each part, as means of three seeds."""

from pathlib import Path

from commands import arca
from data import extract
from results import PLAED_HEADING, SEEDS, Results, parse_options, parts_of

CONTRIBUTIONS = {
    "Semantic-aware encoding": "gate=false boost=false",
    "The decoder's second stage": "cross_layers=0",
    "Informative sample learning": "informative_samples=0",
}
OURS = {"The focus": "focus=false", "Made phrases": "made_phrases=0"}


def section(results):
    def by_seed(*flags):
        return results.by_seed(results.sweep("--recipe=plaed", *flags)[0])

    def without(parts):
        changed = {
            f"{name} (`{change}`)": [f"--set={each}" for each in change.split()] for name, change in parts.items()
        }
        return results.table("Without", {"Nothing": whole} | {name: by_seed(*flags) for name, flags in changed.items()})

    supervised, teachers = results.sweep("--recipe=plaed")[0], results.sweep()[0]
    whole, labels = results.by_seed(supervised), results.options.work / "labels.jsonl"
    arca("label", teachers["trials"][0]["run"], "--split=train", "--out", labels)
    rows = {
        "PLAED, trained with boxes": whole,
        "The same, given other rows' phrases": results.by_seed(supervised, shuffled=True),
        "The teacher: ARCA, `--recipe default`, seed 0": results.by_seed(teachers)[:1],
        "PLAED, trained on the teacher's labels": by_seed("--labels", labels),
    }
    template = Path(__file__).with_name("plaed_template.md").read_text(encoding="utf-8")
    return template.format(models=results.table("", rows), contributions=without(CONTRIBUTIONS), ours=without(OURS))


if __name__ == "__main__":
    options = parse_options(__doc__)
    extract(options, "--preset=plaed")
    text = section(Results(options, workers=SEEDS))
    options.page.write_text(parts_of(options.page)[0] + PLAED_HEADING + text, encoding="utf-8")
