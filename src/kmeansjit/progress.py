"""The progress bar of ``verbose=1``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kmeansjit.compiler.threads import watcher
from kmeansjit.contracts import Progress


class Bar(NamedTuple):
    """What a ``Schedule`` and a ``Plan`` report to."""

    observer: Callable[[Progress], None] | None = None
    announce: Callable[[str], None] = lambda phase: None
    advance: Callable[[int], None] | None = None


class _LongJob:
    """A second bar, with the time left, for a step that takes seconds, such as labeling among thousands of centers."""

    def __init__(self, make_bar: Callable[..., Any]) -> None:
        self._make_bar, self.phase = make_bar, ""
        self._bar: Any = None

    def __call__(self, share: float) -> None:
        if self._bar is not None and not self._bar.n <= share < 1:
            self._bar.close()
            self._bar = None
        if self._bar is None and share < 1:
            shape = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left"
            self._bar = self._make_bar(
                desc=self.phase, total=1, initial=share, leave=False, bar_format=shape, delay=0.5
            )
        elif share < 1:
            self._bar.update(share - self._bar.n)


@contextmanager
def shown(verbose: int, n_problems: int | None = None) -> Iterator[Bar]:
    """One fit cannot know its length, so its bar counts iterations."""
    if not verbose:
        yield Bar()
        return
    from tqdm.auto import tqdm

    with tqdm(desc="kmeansjit", total=n_problems, unit=" problems" if n_problems else " iterations") as bar:
        job = _LongJob(tqdm)
        token = watcher.set(None if n_problems else job)

        def observe(progress: Progress) -> None:
            bar.set_postfix_str(f"inertia {progress.step.inertia:.6g}", refresh=False)
            bar.update()

        def announce(phase: str) -> None:
            bar.set_description(phase)
            job.phase = phase

        try:
            yield Bar(observe, announce, bar.update)
        finally:
            job(1.0)
            watcher.reset(token)
