"""The text of each option and fitted attribute, written once, and the decorator that puts it into docstrings."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterable
from typing import Any

_ENTRY = re.compile(r"^(\*{0,2}\w+) : (.+)\n((?:    .*\n?)*)", re.MULTILINE)
_SHARED_MARK = "{shared}"

type Entries = dict[str, tuple[str, str]]
"""Each name's type, and its indented text."""


def _entries(text: str) -> Entries:
    return {name: (kind, body.rstrip("\n")) for name, kind, body in _ENTRY.findall(text)}


PARAMETERS = _entries("""
X : array-like, DataFrame, sparse matrix or path
    One row for each thing to cluster. A path names a ``.npy`` file. It is never modified.
y : None
    Ignored, as in scikit-learn.
n_clusters : int
    How many clusters to make.
sample_weight : array-like of shape (n,)
    A row counts as this many copies of it. A row of weight 0 is absent, and only gets a label.
metric : str or Metric
    How far a row is from a center, such as ``"cosine"``, ``"manhattan"``, ``"standardized"`` for features in unlike
    units, or ``"mixed"`` for tables with text.
init : str, array-like, Result, Seeder or callable
    Where the centers start: a seeder's name such as ``"k-means++"``, the centers themselves, an earlier fit whose
    clusters keep their numbers, or a function as scikit-learn takes it. Named columns are matched by name.
stop : str, callable, TimeLimit or list
    When a run ends: a rule's name such as ``"labels"``, a function of a ``Progress``, or a ``TimeLimit``. Of a list,
    the first to fire ends it.
refine : str, callable or None
    How the fit escapes poor local optima: a refiner or its name, such as ``"swap"``. None is textbook k-means.
effort : {"draft", "standard", "thorough"}
    Trades time for a lower inertia, by filling in whatever is left on ``"auto"``.
n_init : int or "auto"
    How many times to start afresh. The best run is kept.
max_iter : int
    The most iterations in any one run.
tol : float
    A run ends once the centers' summed movement is at most this share of a row's mean cost. With 0, it goes on until no
    label changes.
random_state : int, Generator, RandomState or None
    The same integer gives the same result. None draws from NumPy's global state.
algorithm : str
    The engine that finds nearest centers. It changes speed only.
n_threads : int or None
    The most threads for this call, and for the methods of its result. None follows the machine and the container.
verbose : int
    1 shows a progress bar, and the time left in any long step.
copy_x : bool
    Has no effect, because ``X`` is never modified.
trim : float
    This share of the weight, the farthest from any center, gets the label -1 and moves no center.
nan_policy : {"raise", "omit", "mask"}
    A row with missing values is an error, gets the label -1, or is clustered by the values that it has.
size_min : int, list of int or None
    The fewest rows in a cluster, or in each of them.
size_max : int, list of int or None
    The most rows in a cluster, or in each of them.
memory_limit : int or None
    In bytes. Larger data is read in blocks on every pass. None is a third of the usable memory, for files.
keep_costs : bool
    Keep each row's cost in ``costs``.
keep_centers : bool
    Keep each iteration's centers in ``history``.
fixed : array-like or None
    Centers that never move. They are the first clusters, may end empty, and count toward ``n_clusters``.
model : Result or fitted estimator
    The clustering.
ax : matplotlib.axes.Axes or None
    Where to draw. None makes new axes.
most_points : int
    Of more rows, a random sample of this many is drawn.
labels : array-like of shape (n,)
    Each row's cluster. A row labeled -1 is in none, and counts for no other row.
path : str or path
    The ``.npz`` file.
m : int
    How many centers to find for each row, from 1 to all of them.
""")
ATTRIBUTES = _entries("""
centers : ndarray of shape (k, d)
    In float32 for float32 input, and otherwise float64. Clusters are numbered by falling weight, unless ``init`` gave
    their order.
metric : Metric
    With any fitted ``params``.
labels : ndarray of shape (n,)
    Each row's cluster, or -1 if it is trimmed or omitted. Empty in a loaded result.
inertia : float
    The weighted sum of the rows' costs, which k-means lowers. By default, a cost is a squared distance to a center.
sizes : ndarray of shape (k,)
    How many rows have each label.
weights : ndarray of shape (k,)
    Each cluster's summed sample weight.
inertias : ndarray of shape (k,)
    Each cluster's part of the inertia.
n_iter : int
    The iterations of the last run.
converged : bool
    False if ``max_iter`` or a time limit ended that run.
stopped_by : str
    The name of the rule that ended it.
history : list of Iteration
    One for each of its iterations.
costs : ndarray of shape (n,) or None
    With ``keep_costs``, each row's unweighted cost to its center.
feature_names : tuple of str or None
    The columns' names, if they had any.
scales : ndarray of shape (d,)
    Each feature's standard deviation, estimated from a few hundred rows. Empty for sparse input.
cutoff : float
    With ``trim``, the highest cost of a row that was kept.
nan_policy : str
    The fit's, which its methods follow.
tree : Tree or None
    For a bisecting fit, the tree that rows descend to their labels.
n_threads : int or None
    The fit's, which its methods follow.
fingerprint : bytes or None
    Under size limits, where ``predict`` cannot give ``labels`` again, a digest of the rows.
medoids : ndarray of shape (k,) or None
    Where centers are rows, their indices in ``X``. A fixed center that is no row has -1.
categories : dict or None
    For a mixed table, the values of each column of categories. A center holds an index into them.
""")


def _section(entries: Iterable[tuple[str, tuple[str, str]]]) -> str:
    return "\n".join(f"{name} : {kind}\n{body}" for name, (kind, body) in entries)


def attributes(names: Iterable[str], suffix: str = "") -> str:
    """The body of an "Attributes" section."""
    return _section((name + suffix, ATTRIBUTES[name]) for name in names)


def documented[Named](named: Named) -> Named:
    """Completes a "Parameters" section that begins with ``{shared}``, in the order of the signature.

    Its own entries stand, the other parameters get their shared text, and each gets its default.
    """
    if (text := named.__doc__) is None:  # under python -OO
        return named
    before, _, rest = inspect.cleandoc(text).partition(_SHARED_MARK)
    own, gap, after = rest.partition("\n\n")
    known, entries = PARAMETERS | _entries(own), []
    signature = inspect.signature(named, annotation_format=Format.FORWARDREF)  # type: ignore[arg-type]
    for one in signature.parameters.values():
        if one.name not in {"self", "cls"}:
            kind, body = known[name := "**" * (one.kind is one.VAR_KEYWORD) + one.name]
            entries.append((name, (kind if one.default is one.empty else f"{kind}, default {one.default!r}", body)))
    named.__doc__ = before + _section(entries) + gap + after
    return named


def with_attributes(text: str) -> Callable[[Any], Any]:
    """A class decorator that puts ``text`` in place of ``{attributes}``."""

    def decorate(named: Any) -> Any:
        named.__doc__ = named.__doc__ and inspect.cleandoc(named.__doc__).replace("{attributes}", text)
        return named

    return decorate
