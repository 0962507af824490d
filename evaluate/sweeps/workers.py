"""Running trials side by side. A light head cannot keep several cores, or a GPU, busy by itself."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import torch
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from arca.extract.runtime.machine import count_local_ranks
from arca.extract.runtime.ranks import Ranks, end_with_parent
from arca.train.data.columns import FITS_ON_GPU

# The result is None if the task killed its process, as a lack of memory does.
type Finished[Task, Result] = tuple[Task, Result | None]
PER_GPU, MOST_ON_CPU = 4, 16  # each worker holds its own copy of the train features


def default_workers(device: torch.device) -> int:
    return min(torch.get_num_threads(), PER_GPU if device.type == "cuda" else MOST_ON_CPU)


class WorkerPool(NamedTuple):
    """The processes that run a sweep's trials: this many `workers` on each of torchrun's ranks."""

    ranks: Ranks
    workers: int

    def run_all[Task, Result](
        self, work: Callable[[Task], Result], tasks: Sequence[Task], title: str
    ) -> list[Finished[Task, Result]]:
        """Divide the leader's tasks among all workers, and return every task with its result."""
        own = self.ranks.deal(tasks)
        finished = tqdm(side_by_side(work, own, self.workers), title, len(own), unit="trial", **self.ranks.bar_options)
        return self.ranks.from_all(list(finished))


def side_by_side[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], workers: int
) -> Iterator[Finished[Task, Result]]:
    """Run tasks in parallel processes, and yield each with its result as it finishes."""
    pending = dict(enumerate(tasks))
    workers = min(workers, len(tasks))
    alone = False
    while pending:
        # A death takes the whole pool with it. Then the oldest task runs alone, to see whether it was the cause.
        numbers = [min(pending)] if alone else list(pending)
        try:
            with parallel_config("loky", inner_max_num_threads=max(1, torch.get_num_threads() // workers)):
                pool = Parallel(workers, return_as="generator_unordered", batch_size=1, pre_dispatch="n_jobs")
                calls = (delayed(_numbered)(os.getpid(), workers, work, number, pending[number]) for number in numbers)
                for number, result in pool(calls):
                    yield pending.pop(number), result
            alone = False
        except BrokenProcessPool:
            if alone:
                yield pending.pop(numbers[0]), None
            alone = not alone


def _numbered[Task, Result](
    parent: int, workers: int, work: Callable[[Task], Result], number: int, task: Task
) -> tuple[int, Result]:
    """Run one task in a worker, with its share of the GPU's memory, and return its number with its result."""
    if parent != os.getpid():
        end_with_parent(parent)
    before = FITS_ON_GPU.set(workers * math.ceil(count_local_ranks() / max(1, torch.cuda.device_count())))
    try:
        return number, work(task)
    finally:
        FITS_ON_GPU.reset(before)
