"""Searching for settings with Optuna.

The study is a journal file in the sweep's folder, which all workers share and a rerun continues.
"""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from arca.cache.errors import ArcaError, StorageError
from arca.cache.files import digest
from arca.evaluate.sweeps.space import Range, Space, Variants
from arca.evaluate.sweeps.trials import PrunedError, Trial, TrialResults, TrialRunner

OUT_OF_MEMORY = "out_of_memory"


@dataclass(frozen=True)
class Search:
    """An Optuna study over a space of settings, which any worker can advance by one `step`."""

    runner: TrialRunner
    space: Space
    variants: Variants
    identity: str  # changes with the code, the data and the settings that are not varied

    def requeue(self, *, only_out_of_memory: bool = False) -> int:
        """Queue the trials again that were cut short or ran out of memory, and count them."""
        study = self._study()
        unfinished = study.get_trials(states=[TrialState.RUNNING])
        chosen = [trial for trial in unfinished if OUT_OF_MEMORY in trial.user_attrs or not only_out_of_memory]
        for trial in chosen:
            study.tell(trial.number, state=TrialState.FAIL)
            study.enqueue_trial(trial.params)
        return len(chosen)

    def step(self, number: int) -> None:
        """Draw a setting and try it with each seed. The first seed may be pruned, and the others with it."""
        study = self._study(number)
        asked = study.ask()
        setting = {key: self._suggest(asked, key) for key in self.space}

        def keep_going(rung: int, score: float) -> bool:
            asked.report(score, rung)
            return not asked.should_prune()

        try:
            first, *others = self.variants(setting)
            trials = [self.runner.run(first, keep_going), *map(self.runner.run, others)]
        except PrunedError:
            trials = []
        except StorageError:  # the trial stays open, so a rerun queues it again
            raise
        except ArcaError as error:  # values that are fine alone may not go together
            trials = [Trial(error=str(error))]
        if any(trial.out_of_memory for trial in trials):  # it stays open too
            asked.set_user_attr(OUT_OF_MEMORY, [trial.model_dump() for trial in trials])
            return
        asked.set_user_attr("trials", [trial.model_dump() for trial in trials])
        if trials and not any(trial.error for trial in trials):
            study.tell(asked, mean(trial.scores[self.runner.rank_by] for trial in trials))
        else:
            study.tell(asked, state=TrialState.FAIL if trials else TrialState.PRUNED)

    def results(self) -> TrialResults:
        """Return each setting that was drawn, with its trials. One that was pruned has none."""
        results = []
        for each in self._study().trials:
            key = "trials" if each.state.is_finished() else OUT_OF_MEMORY
            if key in each.user_attrs:
                results.append((each.params, list(map(self._relocated, each.user_attrs[key]))))
        return results

    def _relocated(self, fields: dict[str, Any]) -> Trial:
        """Rebuild a trial from the journal, with its run in this sweep's folder, which may have moved."""
        return Trial(**fields | {"run": fields["run"] and str(self.runner.folder / Path(fields["run"]).name)})

    def _study(self, seed: int = 0) -> optuna.Study:
        """Open the study, or create it."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.runner.folder.mkdir(parents=True, exist_ok=True)
        name = digest([self.identity, self.runner.rank_by, repr(self.space)])[:16]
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
        if isinstance(self.variants({key: values.low})[0].settings()[key], int):  # The key takes whole numbers.
            return trial.suggest_int(key, int(values.low), int(values.high), log=log)
        return trial.suggest_float(key, *values, log=log)
