"""An Optuna search. Its study is a journal in the sweep's folder, which all workers share and a rerun continues."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from arca.cache import ArcaError
from arca.cache.errors import StorageError
from arca.cache.files import digest
from arca.evaluate.sweeps.space import Range, Setting, Space, Variants
from arca.evaluate.sweeps.trials import PrunedError, Trial, TrialRunner

STARVED = "out_of_memory"


@dataclass(frozen=True)
class Search:
    runner: TrialRunner
    space: Space
    whole_numbers: set[str]  # the keys whose ranges hold those only
    recipes: Variants
    base_digest: str  # of the code, the data and the settings that are not varied

    def remaining(self, trials: int) -> range:
        """The numbers of the trials still to run. Those that were cut short or ran out of memory are queued again."""
        study = self._study()
        _requeue(study, study.get_trials(states=[TrialState.RUNNING]))
        return range(len(self.outcomes()), trials)

    def requeue_starved(self) -> int:
        """Queue the trials that ran out of memory again, and count them."""
        study = self._study()
        starved = [each for each in study.get_trials(states=[TrialState.RUNNING]) if STARVED in each.user_attrs]
        _requeue(study, starved)
        return len(starved)

    def step(self, number: int) -> None:
        """Draw a setting and try it with each seed. The first seed may be pruned, and the others with it."""
        study = self._study(number)
        asked = study.ask()
        setting = {key: self._suggest(asked, key) for key in self.space}

        def keep_going(rung: int, score: float) -> bool:
            asked.report(score, rung)
            return not asked.should_prune()

        try:
            first, *others = self.recipes(setting)
            trials = [self.runner.run(first, keep_going), *map(self.runner.run, others)]
        except PrunedError:
            trials = []
        except StorageError:  # the trial stays open, so a rerun queues it again
            raise
        except ArcaError as error:  # values that are fine alone may not go together
            trials = [Trial(error=str(error))]
        if any(trial.out_of_memory for trial in trials):  # it stays open too
            asked.set_user_attr(STARVED, [trial.model_dump() for trial in trials])
            return
        asked.set_user_attr("trials", [trial.model_dump() for trial in trials])
        if trials and not any(trial.error for trial in trials):
            study.tell(asked, mean(trial.scores[self.runner.rank_by] for trial in trials))
        else:
            study.tell(asked, state=TrialState.FAIL if trials else TrialState.PRUNED)

    def outcomes(self) -> list[tuple[Setting, list[Trial]]]:
        """A setting that was pruned has no trials."""
        outcomes = []
        for each in self._study().trials:
            if (key := "trials" if each.state.is_finished() else STARVED) in each.user_attrs:
                outcomes.append((each.params, list(map(self._found_here, each.user_attrs[key]))))
        return outcomes

    def _found_here(self, fields: dict[str, Any]) -> Trial:
        """The sweep's folder may have moved."""
        return Trial(**fields | {"run": fields["run"] and str(self.runner.folder / Path(fields["run"]).name)})

    def _study(self, seed: int = 0) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.runner.folder.mkdir(parents=True, exist_ok=True)
        name = digest([self.base_digest, self.runner.rank_by, repr(self.space)])[:16]
        journal = self.runner.folder / f"search-{name}.log"
        lock: Any = FileLock(journal.with_suffix(".lock"))  # Optuna's own outlasts a holder that is killed
        with lock, journal.open("a+b") as file:  # a full disk may have cut off its last entry
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        return optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(journal), lock)),
            study_name=name,
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
            load_if_exists=True,
        )

    def _suggest(self, trial: optuna.Trial, key: str) -> Any:
        values = self.space[key]
        if not isinstance(values, Range):
            return trial.suggest_categorical(key, values)
        log = 0 < 10 * values.low <= values.high
        if key in self.whole_numbers:
            return trial.suggest_int(key, int(values.low), int(values.high), log=log)
        return trial.suggest_float(key, *values, log=log)


def _requeue(study: optuna.Study, trials: list[optuna.trial.FrozenTrial]) -> None:
    for trial in trials:
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.params)
