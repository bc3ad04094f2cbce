"""The progress bar of ``verbose=1``."""

from collections.abc import Iterator
from contextlib import contextmanager

from kmeansjit.contracts import Progress
from kmeansjit.driver import Plan


@contextmanager
def shown(plan: Plan, verbose: int) -> Iterator[Plan]:
    """The plan, reporting to a bar if ``verbose``. A fit cannot know its length, so the bar counts up."""
    if not verbose:
        yield plan
        return
    from tqdm.auto import tqdm

    with tqdm(desc="kmeansjit", unit=" iterations") as bar:

        def observe(progress: Progress) -> None:
            bar.set_postfix_str(f"inertia {progress.step.inertia:.6g}", refresh=False)
            bar.update()

        schedule, rough = (one._replace(observer=observe) for one in (plan.schedule, plan.rough))
        yield plan._replace(schedule=schedule, rough=rough, announce=bar.set_description)
