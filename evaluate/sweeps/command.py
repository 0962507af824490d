"""The `sweep` command, which fits many settings on one cache and ranks them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from arca.cache import ArcaError, Cache
from arca.cache.errors import unknown
from arca.cache.files import PathLike, local_path
from arca.cache.folders import DiskFolder
from arca.evaluate.evaluator import scorable_rows
from arca.evaluate.scoring.caveats import warn_of_unchanged
from arca.evaluate.sweeps.results import rank_settings, score_all_splits, write_results
from arca.evaluate.sweeps.space import Setting, Space, Variants, check_space, grid, one_at_a_time
from arca.evaluate.sweeps.trials import ACCURACY, METRICS, PROXY, Trial, TrialResults, TrialRunner, code_of
from arca.evaluate.sweeps.workers import WorkerPool, default_workers
from arca.extract.runtime.devices import pick_device
from arca.extract.runtime.ranks import Ranks, collective
from arca.train.data.rows import val_rows
from arca.train.extensions import load_extension, settings_of
from arca.train.model.methods import method_of, refuse_unread_photos
from arca.train.recipes import AnyRecipe, resolve_recipe

logger = logging.getLogger(__name__)

MARKER = ".arca-sweep"
HELD_OUT_SHARE = 0.15
DIED = "Its process died, perhaps for lack of memory. Try fewer --workers."


@collective
def sweep(
    cache: PathLike,
    *,
    out: PathLike,
    vary: Space | None = None,
    seeds: int = 1,
    trials: int | None = None,
    ablate: bool = False,
    rank_by: str | None = None,
    all_splits: bool = False,
    recipe: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    datasets: Sequence[str] | None = None,
    labels: PathLike | None = None,
    images: PathLike | None = None,
    extension: PathLike | None = None,
    workers: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Fit every combination of `vary`'s values with each seed, and rank them by their mean on val.

    With `ablate`, one value changes at a time. With `trials`, Optuna draws that many settings, and may take a `Range`.
    Trials that `out` already holds are reused. Returns the table, best first, as `out`/sweep.json has it.
    """
    ranks = Ranks.joined()
    out = local_path(out)
    space = dict(vary or {})
    torch_device = pick_device(device)
    _check_options(space, ablate, seeds=seeds, trials=trials, workers=workers)
    extension_settings = settings_of(load_extension(extension) if extension else None)
    base = resolve_recipe(recipe or "default", config, settings, extension_settings, epochs=epochs, datasets=datasets)
    loaded_cache = Cache(cache)
    base, rank_by = _choose_metric(loaded_cache, base, rank_by)
    variants = Variants(base, extension_settings, seeds)
    candidates = one_at_a_time(space) if ablate or trials else grid(space)
    for setting in candidates:
        variants(setting)  # a mistake shows before the first trial
    if "fine_tune" not in space:
        refuse_unread_photos(base, images)
    overruled = sorted(space.keys() & {*(settings or ()), *(["epochs"] if epochs else [])})
    if overruled and not ablate:
        logger.warning(f"--vary takes the place of the values that were set for {', '.join(overruled)}.")
    if all_splits:
        scorable = scorable_rows(loaded_cache.expressions, loaded_cache.path, (), base.datasets)
        if not scorable.has_true_box.any():
            raise ArcaError(f"No phrase to score in {cache} has the one box that accuracy needs. Drop --all-splits.")
    DiskFolder(out).require_own(MARKER, "a sweep")
    extension, labels, images = (Path(each).resolve() if each else None for each in (extension, labels, images))
    runner = TrialRunner(loaded_cache, out.resolve() / "trials", torch_device, rank_by, extension, labels, images)
    first, _, base_digest = runner.prepare(base)
    first.warn_of_cuts()
    runner = replace(runner, first=first.record, code=code_of(first.record))
    pool = WorkerPool(ranks, workers or default_workers(torch_device))
    del first  # Its features would otherwise stay in memory beside the trials' own.
    with DiskFolder(out).sole_writer() if ranks.leads else nullcontext():
        if ranks.leads:
            (out / MARKER).touch()
        if ranks.from_leader(runner.code) != runner.code or not (out / MARKER).exists():
            raise ArcaError(f"Rank {ranks.rank} has other code than rank 0, or does not see its folder {out}.")
        if trials:
            tried = _search(runner, space, variants, base_digest, trials, pool)
        else:
            tried = _try_all(runner, candidates, variants, pool)
        result = rank_settings(tried, list(space), variants, rank_by)
        result["unchanged"] = warn_of_unchanged(loaded_cache, val_rows(loaded_cache, base))
        best = result["settings"][0]
        if all_splits and ranks.leads:
            result["splits"] = score_all_splits(best, runner, base.datasets)
        if ranks.leads:
            write_results(out, result, variants(best["changes"])[0])
    return result


def _check_options(space: Space, ablate: bool, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ArcaError(f"--{name} should be at least 1, not {count}.")
    if counts["trials"] and (ablate or not space):
        raise ArcaError("--trials needs at least one --vary, and does not go with --ablate.")
    if counts["trials"] and not find_spec("optuna"):
        raise ArcaError("A search needs Optuna: pip install optuna")
    check_space(space, searching=bool(counts["trials"]))


def _choose_metric(cache: Cache, recipe: AnyRecipe, rank_by: str | None) -> tuple[AnyRecipe, str]:
    """Return the recipe and the metric to rank by. Without a val split, the recipe holds some photos out."""
    if rank_by not in (None, *METRICS):
        raise unknown("--rank-by", str(rank_by), METRICS)
    val = val_rows(cache, recipe)
    if not val and not recipe.held_out_share:
        logger.info(f"There is no val split, so {HELD_OUT_SHARE:.0%} of the train photos are held out.")
        recipe = recipe.model_copy(update={"held_out_share": HELD_OUT_SHARE})
    return recipe, rank_by or (ACCURACY if val.has_true_box.any() or not method_of(recipe).HAS_ANCHORS else PROXY)


def _try_all(runner: TrialRunner, settings: list[Setting], variants: Variants, pool: WorkerPool) -> TrialResults:
    """Run a trial for each setting and seed. Those that run out of memory get a second try, one at a time."""
    recipes = {recipe.model_dump_json(): recipe for setting in settings for recipe in variants(setting)}
    finished = pool.run_all(runner.run, list(recipes.values()), "sweep")
    out_of_memory = [recipe for recipe, trial in finished if trial and trial.out_of_memory]
    if pool.workers > 1 and out_of_memory:
        finished += pool._replace(workers=1).run_all(runner.run, out_of_memory, "again, alone")
    trials = {recipe.model_dump_json(): trial or Trial(error=DIED) for recipe, trial in finished}
    return [(setting, [trials[recipe.model_dump_json()] for recipe in variants(setting)]) for setting in settings]


def _search(
    runner: TrialRunner, space: Space, variants: Variants, base_digest: str, trials: int, pool: WorkerPool
) -> TrialResults:
    """Let Optuna draw and try settings until the study holds that many `trials`."""
    from arca.evaluate.sweeps.search import Search

    # The base recipe's digest leaves out boxes and rows that only some settings read.
    identity = f"{base_digest} {variants.seeds} {runner.cache.manifest.contents}"
    search = Search(runner, space, variants, identity)
    leads = pool.ranks.leads
    if leads:
        search.requeue()
    pool.run_all(search.step, range(len(search.results()), trials) if leads else [], "search")
    if pool.workers > 1 and (requeued := pool.ranks.from_leader(leads and search.requeue(only_out_of_memory=True))):
        pool._replace(workers=1).run_all(search.step, range(requeued), "again, alone")
    tried = search.results()
    if len(tried) < trials:
        logger.warning(f"{trials - len(tried)} trials did not end. {DIED}")
    return tried
