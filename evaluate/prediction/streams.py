"""Working through a stream of any length on all cores."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

from arca.extract.jobs.workers import on_all_cores
from arca.extract.runtime.machine import Cores


def map_in_batches[Item, Result](
    work: Callable[[list[Item]], list[Result]],
    items: Iterable[Item],
    cores: Cores,
    is_full: Callable[[list[Item]], bool] = bool,
) -> Generator[Result]:
    """Yield each item's result, in order, reading only a few batches ahead. By default a batch is one item.

    If the items' source fails, its error comes after the results of all that it gave before.
    """
    failures = []

    def batches() -> Iterator[list[Item]]:
        batch = []
        try:
            for item in items:
                batch.append(item)
                if is_full(batch):
                    yield batch
                    batch = []
        except Exception as error:
            failures.append(error)
        if batch:
            yield batch

    with closing(on_all_cores(work, batches(), cores)) as finished:
        for results in finished:
            yield from results
    if failures:
        raise failures[0]
