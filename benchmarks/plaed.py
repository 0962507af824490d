"""Writes PLAED's part of docs/results.md: with boxes, self-trained, and without each part, as means of three seeds."""

from pathlib import Path

from commands import arca, extract_refcoco_mini, parser
from results import PAGE, PLAED_HEADING, SEEDS, Results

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
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="a folder for the fits, which a rerun reuses")
    options = arguments.parse_args()
    extract_refcoco_mini(options, "--preset=plaed")
    text = section(Results(options, workers=SEEDS))
    PAGE.write_text(
        PAGE.read_text(encoding="utf-8").partition(PLAED_HEADING)[0] + PLAED_HEADING + text, encoding="utf-8"
    )
