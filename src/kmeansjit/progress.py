"""The progress bar of ``verbose=1``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kmeansjit.contracts import Progress


class Bar(NamedTuple):
    """What a ``Schedule`` and a ``Plan`` report to."""

    observer: Callable[[Progress], None] | None = None
    announce: Callable[[str], None] = lambda phase: None


@contextmanager
def shown(verbose: int) -> Iterator[Bar]:
    """A fit cannot know its length, so the bar counts up."""
    if not verbose:
        yield Bar()
        return
    from tqdm.auto import tqdm

    with tqdm(desc="kmeansjit", unit=" iterations") as bar:

        def observe(progress: Progress) -> None:
            bar.set_postfix_str(f"inertia {progress.step.inertia:.6g}", refresh=False)
            bar.update()

        yield Bar(observe, bar.set_description)
