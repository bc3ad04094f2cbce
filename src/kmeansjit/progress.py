"""The progress bar of ``verbose=1``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kmeansjit.contracts import Progress


class Bar(NamedTuple):
    """What a ``Schedule`` and a ``Plan`` report to."""

    observer: Callable[[Progress], None] | None = None
    announce: Callable[[str], None] = lambda phase: None
    advance: Callable[[int], None] | None = None


@contextmanager
def shown(verbose: int, n_problems: int | None = None) -> Iterator[Bar]:
    """One fit cannot know its length, so its bar counts iterations."""
    if not verbose:
        yield Bar()
        return
    from tqdm.auto import tqdm

    with tqdm(desc="kmeansjit", total=n_problems, unit=" problems" if n_problems else " iterations") as bar:

        def observe(progress: Progress) -> None:
            bar.set_postfix_str(f"inertia {progress.step.inertia:.6g}", refresh=False)
            bar.update()

        yield Bar(observe, bar.set_description, bar.update)
