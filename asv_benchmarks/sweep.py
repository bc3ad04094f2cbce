"""Times 20 Lloyd iterations from one start over a grid of shapes, against the peers or against each engine.

python asv_benchmarks/sweep.py peers      # scikit-learn, and faiss and scikit-learn-intelex if installed
python asv_benchmarks/sweep.py engines    # is algorithm="auto" close to the best engine?
"""

import argparse
import warnings
from functools import partial

import numpy as np
from peers import best_times, lloyd, peers

SHAPES = [
    *[(1_000, 1, 2), (1_000, 8, 16), (1_000, 64, 100), (1_000, 1536, 8)],
    *[(10_000, 2, 8), (10_000, 4, 256), (10_000, 16, 2), (10_000, 16, 64), (10_000, 128, 16), (10_000, 1536, 64)],
    *[(20_000, 48, 1024), (30_000, 256, 256), (40_000, 3, 16_384), (40_000, 12, 4096)],
    *[(100_000, 1, 64), (100_000, 6, 32), (100_000, 8, 512), (100_000, 24, 8), (100_000, 96, 64), (100_000, 512, 2)],
    *[(1_000_000, 2, 2), (1_000_000, 5, 100), (1_000_000, 20, 16), (10_000_000, 2, 8)],
]
ENGINES = ["direct", "dense", "boxed", "bounded", "narrow", "grouped", "screened"]


def generate(kind, n, d, dtype):
    """Uniform noise, or uneven groups in a space whose spread falls off from one direction to the next."""
    rng = np.random.default_rng([n, d])
    if kind == "uniform":
        return rng.random((n, d), dtype)
    groups = rng.zipf(1.3, n) % 60
    X = (2 * rng.standard_normal((60, d), dtype)[groups] + rng.standard_normal((n, d), dtype)) / (
        1 + np.arange(d)
    ) ** 0.5
    return (X @ np.linalg.qr(rng.standard_normal((d, d)))[0]).astype(dtype)


def engines(X, start):
    (n, d), k = X.shape, len(start)
    hopeless = {"direct": n * d * k > 2e7, "boxed": d > 12, "grouped": d < 12, "screened": d < 12}
    return {name: partial(lloyd, "kmeansjit", X, start, algorithm=name) for name in ENGINES if not hopeless.get(name)}


def chart(leads, path):
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(figsize=(6.4, 5.2), layout="constrained")
    ax.bar_label(
        ax.barh(list(leads), [lead - 1 for lead in leads.values()], left=1),
        [f"{x:.1f}" for x in leads.values()],
        padding=2,
        fontsize=8,
    )
    ax.set(xscale="log", xlabel="times faster than the fastest peer, 20 Lloyd iterations", ymargin=0.01, xmargin=0.1)
    ax.invert_yaxis()
    ax.tick_params(labelsize=8)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("against", choices=["peers", "engines"])
    parser.add_argument("--shift", type=int, default=0, help="1 to 3 give each shape another dtype or kind of data")
    parser.add_argument(
        "--most-work", type=float, default=np.inf, help="leave out shapes with a greater n * (d + 8) * k"
    )
    parser.add_argument("--chart", metavar="FILE.png")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    others_for, leads = peers if options.against == "peers" else engines, {}
    for dtype in np.float32, np.float64:
        for run in others_for(X := generate("uniform", 2000, 12, dtype), X[:4]).values():
            run()
    for place, (n, d, k) in enumerate(SHAPES, options.shift):
        if n * (d + 8) * k > options.most_work:
            continue
        X = generate(kind := ["groups", "uniform"][place % 2], n, d, [np.float32, np.float64][place // 2 % 2])
        (ours := partial(lloyd, "kmeansjit", X, X[:k]))()
        times = best_times({"ours": ours} | others_for(X, X[:k]))
        own = times.pop("ours")
        leads[f"{n:,} x {d}, k={k}"] = min(times.values()) / own
        others = "  ".join(f"{name} {times[name] / own:.2f}" for name in sorted(times, key=times.get))
        print(f"{n:>9} x {d:<5} k={k:<6}{X.dtype} {kind:8}{own * 1e3:9.2f} ms   {others}", flush=True)
    if options.chart:
        chart(leads, options.chart)


if __name__ == "__main__":
    main()
