"""The `arca` command. Each subcommand parses, calls one function and prints.

Imports wait until a command runs, so that `--help` answers at once.
"""

import atexit
import json
import logging
import shlex
import signal
import sys
import threading
import warnings
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import click

from arca import evaluate  # It imports each of its functions on first use.

PATH = click.Path(path_type=Path)
device_option = click.option("--device", help="cpu, cuda or cuda:N.  [default: CUDA if there, else the CPU]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
extension_option = click.option("--extension", type=PATH, metavar="FILE", help="Your own loss or module, in Python.")
run_argument = click.argument("run")
cache_argument = click.argument("cache", required=False)  # as text, since it may be a URL
masks_option = click.option("--masks", is_flag=True, help="Also outline each box, with SAM 2.1.")


def recipe_options(command: Any) -> Any:
    """Add the options that `fit` and `sweep` share."""
    options = [
        click.option("--recipe", metavar="NAME", help="default, quick, paper, plaed or plaed-paper."),
        click.option("--config", type=PATH, metavar="FILE", help="A TOML file of changes to the recipe."),
        click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting. Repeatable."),
        click.option("--epochs", type=int, metavar="N", help="Short for --set epochs=N."),
        click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Train on this one. Repeatable."),
        click.option("--labels", type=PATH, metavar="FILE", help="For PLAED: boxes from `label`, not the cache's."),
        click.option("--images", type=PATH, metavar="DIR", help="For plaed-paper: the folder that was extracted."),
        extension_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


class PrintableFormatter(logging.Formatter):
    """A log formatter that spells out control characters, since messages may quote users' text."""

    def format(self, record: logging.LogRecord) -> str:
        from arca.cache.errors import printable_lines

        return printable_lines(super().format(record))


class Command(click.Command):
    """A subcommand that tells when an option is given more than once."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated file option and warn of any other, where click would silently keep the last."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                if option.name in ("config", "extension", "labels", "val"):
                    raise click.UsageError(f"{option.opts[0]} takes one file, and was given {count} times.")
                click.echo(f"{option.opts[0]} was given {count} times, and the last counts.", err=True)
        return super().parse_args(ctx, args)


class CommandWithPhrases(Command):
    """A subcommand whose --phrase takes all the words up to the next option, which click's options cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite `--phrase a b` as `--phrase a --phrase b`."""
        repeated: list[str] = []
        for word in args:
            follows_phrase = repeated[-2:-1] == ["--phrase"] or "".join(repeated[-1:]).startswith("--phrase=")
            repeated += ["--phrase", word] if follows_phrase and not word.startswith("-") else [word]
        try:
            return super().parse_args(ctx, repeated)
        except click.MissingParameter as error:
            if repeated != args and isinstance(error.param, click.Argument):
                raise click.UsageError("Name RUN before --phrase, which takes all up to the next option.") from error
            raise


class Commands(click.Group):
    """The group of all subcommands, which sets up logging and error messages for them."""

    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        """Send progress to stderr, and turn what the user can fix into a message without a traceback."""
        from arca.cache.errors import ArcaError, is_out_of_memory, printable_lines
        from arca.extract.runtime.collector import skip_last_collection
        from arca.extract.runtime.ranks import Ranks

        logger = logging.getLogger("arca")
        logger.propagate = False
        logger.handlers = [logging.StreamHandler()]
        logger.handlers[0].setFormatter(PrintableFormatter())
        logger.setLevel(logging.INFO)
        ctx.with_resource(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*could be decompression bomb")  # arca has a limit of its own
        if not Ranks.from_torchrun().leads:
            logger.setLevel(logging.ERROR)
            ctx.with_resource(redirect_stdout(StringIO()))
        if threading.current_thread() is threading.main_thread():  # like Ctrl-C, it lets work in hand be stored
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
        atexit.register(skip_last_collection)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (ArcaError, OSError) as error:
            raise click.ClickException(printable_lines(str(error))) from error
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            remedy = "Try a smaller --size, batch_size or width, or --device cpu."
            raise click.ClickException(f"Out of memory. {remedy}") from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="arca-rec")
def main() -> None:
    """Learn to find what a phrase refers to in a photo, from photos and phrases alone."""


@main.command("extract-features")
@click.argument("annotations", nargs=-1, type=PATH)
@click.option("--images", required=True, type=PATH, metavar="DIR", help="The folder that photos are named from.")
@click.option("--out", required=True, metavar="CACHE", help="The cache to make or extend: a folder, or s3://...")
@click.option("--val", type=PATH, metavar="FILE", help="Corrected predictions, to serve as the val split.")
@click.option("--examples", type=PATH, metavar="FILE", help="Five boxes of each of your own classes, to detect them.")
@click.option("--preset", help="default, fine, multilingual, paper or plaed.  [default: the cache's own, or default]")
@click.option("--store", type=click.Choice(["hdf5", "zarr"]), help="[default: the cache's, or hdf5; zarr for a URL]")
@click.option("--detector", metavar="NAME", help="Proposes the anchors: a short name, hub id or folder.")
@click.option("--detector-weights", type=PATH, metavar="FILE", help="The weight file of --detector yolov3.")
@click.option("--segmenter", metavar="NAME", help="The SAM 2 of --examples: a hub id or folder.")
@click.option("--expert", "experts", multiple=True, metavar="NAME", help="Describes each anchor. Repeatable.")
@click.option("--words", metavar="NAME|FILE", help="Word vectors: a hub id, a spaCy model or a GloVe file.")
@click.option("--spans", metavar="METHOD", help="How to find a phrase's subject: rules, parser or whole.")
@click.option("--max-words", type=int, metavar="N", help="Cut phrases to N words, as the papers do; 0 for no cut.")
@click.option("--top-k", type=int, metavar="K", help="Anchors kept per photo.")
@click.option("--area-weight", type=float, metavar="POWER", help="Anchors are the best by objectness x area^POWER.")
@click.option("--size", type=int, metavar="PIXELS", help="The long side of the detector's input.")
@click.option("--expert-size", type=int, metavar="PIXELS", help="The same for DINOv2, CLIP and Depth Anything.")
@click.option("--quantisation", type=click.Choice(["int8", "none"]), help="Of the original DETR and DINOv2 alone.")
@click.option(
    "--limit",
    type=int,
    metavar="PHOTOS",
    help="A trial: this many photos, from all splits, beside any that are cached.",
)
@device_option
def extract_features_command(experts: tuple[str, ...], **options: Any) -> None:
    """Run the frozen models once, and cache their output.

    ANNOTATIONS are JSON Lines, CSV or Excel files of rows such as {"image": "1.jpg", "text": "left dog"}, or data
    sets as they are published, such as RefCOCO's 'refs(unc).p'. A rerun computes only what the cache lacks.
    """
    from arca.extract import extract_features

    click.echo(extract_features(experts=experts or None, **options))


@main.command("fit")
@click.argument("cache")
@click.option("--out", required=True, metavar="RUN", help="The run folder to make or finish.")
@click.option("--from", "start_from", metavar="RUN", help="Start with the weights and recipe of a run, or pretrained.")
@recipe_options
@click.option("--seed", type=int, metavar="N", help="Short for --set seed=N.")
@device_option
def fit_command(assignments: tuple[str, ...], datasets: tuple[str, ...], **options: Any) -> None:
    """Train a head on a cache: ARCA without boxes, or PLAED with them."""
    from arca.train import fit
    from arca.train.recipes import parse_assignments

    settings = parse_assignments(assignments)
    click.echo(fit(settings=settings, datasets=datasets or None, on_epoch=evaluate.ValScores(), **options))


@main.command("score-splits")
@run_argument
@cache_argument
@click.option("--split", "splits", multiple=True, metavar="NAME", help="Repeatable.  [default: all but train]")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Repeatable.  [default: all]")
@json_option
@click.option("--masks", is_flag=True, help="Also score masks, against the annotations' outlines.")
@click.option("--images", type=PATH, metavar="DIR", help="The photos, for --masks or if a fine-tuned run's moved.")
@extension_option
@device_option
def score_splits_command(as_json: bool, **options: Any) -> None:
    """Score a run against annotated boxes.

    CACHE defaults to the one that RUN was fitted on. RUN may instead be a file of any model's predictions; CACHE then
    has the truth, and may be an annotation file.
    """
    (_print_json if as_json else evaluate.printing.print_scores)(evaluate.score_splits(**options))


@main.command("label", cls=CommandWithPhrases)
@run_argument
@cache_argument
@click.option("--split", "splits", multiple=True, metavar="NAME", help="Repeatable.  [default: all]")
@click.option("--images", type=PATH, metavar="DIR", help="The photos to label with --phrase, or else the cache's.")
@click.option("--phrase", "phrases", multiple=True, metavar="TEXT...", help="What to find. Each phrase is a class.")
@click.option("--out", required=True, metavar="PATH", help="The file to write, or for YOLO the folder.")
@click.option(
    "--format", "file_format", type=click.Choice(["jsonl", "json", "csv", "coco", "yolo"]), help="[default: by --out]"
)
@click.option("--min-score", default=0.0, metavar="SCORE", help="Leave out boxes that score below this, from 0 to 1.")
@masks_option
@extension_option
@device_option
def label_command(**options: Any) -> None:
    """Write the boxes that a run predicts, for a folder of photos or for a cache's rows.

    With --images and --phrase, each photo gets none, one or several boxes for each phrase, and a rerun finishes what
    was interrupted. Otherwise each row of CACHE gets its best box. CACHE defaults to the one that RUN was fitted on.
    """
    click.echo(evaluate.label(**options))


@main.command("predict")
@run_argument
@click.argument("photo", type=PATH)
@click.argument("phrases", nargs=-1, required=True, metavar="PHRASE...")
@click.option("--top", default=1, show_default=True, metavar="N", help="Also give the N likeliest boxes.")
@click.option("--draw", "draw_to", type=PATH, metavar="FILE", help="Write the photo with its boxes, as .jpg or .png.")
@masks_option
@json_option
@extension_option
@device_option
def predict_command(as_json: bool, **options: Any) -> None:
    """Find what each phrase refers to in a photo. It needs no cache."""
    (_print_json if as_json else evaluate.printing.print_predictions)(evaluate.predict(**options))


@main.command("serve")
@run_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines in.")
@click.option("--port", default=8000, show_default=True, metavar="N", help="0 takes any that is free.")
@masks_option
@click.option("--max-megabytes", default=25.0, show_default=True, metavar="N", help="Of an upload.")
@click.option("--max-megapixels", default=64.0, show_default=True, metavar="N", help="Of a photo.")
@click.option("--max-phrases", default=32, show_default=True, metavar="N", help="In a request.")
@click.option("--max-queue", default=32, show_default=True, metavar="N", help="Requests in hand at once.")
@click.option("--upload-seconds", default=30.0, show_default=True, metavar="N", help="The time that an upload has.")
@extension_option
@device_option
def serve_command(**options: Any) -> None:
    """Predict over HTTP, and show a page on which to try a run.

    It prints its URL once it is ready, and Ctrl-C stops it. The API is described at /docs.
    """
    evaluate.serve(**options, on_ready=click.echo)


@main.command("report")
@click.argument("runs", nargs=-1, required=True, metavar="RUN... [CACHE]")
@click.option("--images", required=True, type=PATH, metavar="DIR", help="The folder that was extracted.")
@click.option("--out", required=True, metavar="FILE", help="The HTML file to write.")
@click.option("--split", "splits", multiple=True, metavar="NAME", help="Repeatable.  [default: all but train]")
@extension_option
@device_option
def report_command(runs: tuple[str, ...], **options: Any) -> None:
    """Write one HTML file that shows what a run does, or several side by side."""
    from arca.cache.manifest import Manifest

    has_cache = len(runs) > 1 and Manifest.is_in(runs[-1])
    click.echo(evaluate.report(runs[:-1], runs[-1], **options) if has_cache else evaluate.report(runs, **options))


@main.command("export")
@run_argument
@click.option("--out", required=True, metavar="DIR", help="The folder to make.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["run", "onnx"]),
    default="run",
    show_default=True,
    help="onnx: graphs and a script, which need no PyTorch.",
)
@click.option("--masks", is_flag=True, help="Also copy the segmenter, so that --masks works there.")
def export_command(**options: Any) -> None:
    """Write a run with its frozen models, to predict on a machine with no network."""
    click.echo(evaluate.export(**options))


@main.command("sweep")
@click.argument("cache")
@click.option("--out", required=True, metavar="DIR", help="Holds the trials, the table and the best recipe.")
@click.option("--vary", multiple=True, metavar="KEY=A,B,C", help="Or KEY=LOW..HIGH, with --trials. Repeatable.")
@click.option("--seeds", default=1, show_default=True, metavar="N", help="Fits for each setting.")
@click.option("--ablate", is_flag=True, help="Change one value at a time, instead of trying all combinations.")
@click.option("--trials", type=int, metavar="N", help="Search with Optuna, trying this many settings.")
@click.option("--rank-by", metavar="SCORE", help="accuracy, proxy or retrieval.  [default: the first that val allows]")
@click.option("--all-splits", is_flag=True, help="Then score the best setting on every split.")
@recipe_options
@click.option("--workers", type=int, metavar="N", help="Trials at once.  [default: one per core, or 4 on a GPU]")
@json_option
@device_option
def sweep_command(
    vary: tuple[str, ...], assignments: tuple[str, ...], datasets: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Fit many settings on one cache, and rank them on val.

    A rerun repeats no trial.
    """
    from arca.evaluate.sweeps.space import parse_space
    from arca.train.recipes import parse_assignments

    space = parse_space(vary)
    result = evaluate.sweep(vary=space, settings=parse_assignments(assignments), datasets=datasets or None, **options)
    (_print_json if as_json else evaluate.printing.print_sweep)(result)
    flags = {key: options[key] for key in ("recipe", "labels", "images", "extension") if options[key]}
    again = [f"--{key}={value}" for key, value in (flags | {"config": Path(options["out"], "best.toml")}).items()]
    click.echo(f"To fit the best: {shlex.join(['arca', 'fit', options['cache'], *again])} --out RUN", err=True)


@main.command("inspect")
@click.argument("path", metavar="CACHE|RUN|ANNOTATIONS")
@click.option("--verify", is_flag=True, help="Also check every shard of a cache, or all of a run's files.")
@json_option
def inspect_command(as_json: bool, **options: Any) -> None:
    """Show what a cache, a run or an annotation file holds."""
    (_print_json if as_json else evaluate.printing.print_inspection)(evaluate.inspect(**options))


@main.command("demo")
@click.option("--out", required=True, type=PATH, metavar="DIR", help="Where the data, the cache and the run go.")
@device_option
def demo_command(out: Path, device: str | None) -> None:
    """Make a small data set, then extract, fit, score, predict and report on it."""
    from arca.evaluate.demo import CAVEAT, prepare_demo

    for arguments in prepare_demo(out, device):
        click.secho(f"\n$ arca {shlex.join(arguments)}", bold=True)
        main(arguments, standalone_mode=False)
    click.echo(CAVEAT)


def _print_json(result: Any) -> None:
    click.echo(json.dumps(result, indent=2))
