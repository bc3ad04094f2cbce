"""Times the back end on one card, beside flash-kmeans. It needs PyTorch and flash-kmeans.

python race.py lloyd      # 20 iterations from one start, set-up included, and who labels rows wrongly
python race.py other      # the same, on shapes that nothing was tuned to
python race.py term       # a plugin's Manhattan metric, against the card's arithmetic limit
python race.py default    # a whole default fit, against the same on the CPU
"""

import argparse
import time
from functools import partial

import torch
from flash_kmeans import batch_kmeans_Euclid

from kmeansjit import Metric, Result, kmeans

SHAPES = [(2**24, 3, 64), (2**22, 16, 256), (2**20, 128, 1024), (2**20, 768, 4096)]
OTHER_SHAPES = [(3_000_000, 2, 1000), (5_000_000, 50, 10), (500_000, 300, 300), (100_000, 1536, 100), (20_000, 32, 50)]
ITERATIONS, ROUNDS, CHECKED_ROWS = 20, 3, 200_000


def generate(kind, n, d, k):
    """Noise, as in flash-kmeans's own benchmark, or twice as many overlapping groups as clusters."""
    torch.manual_seed(0)
    X = torch.randn(n, d, device="cuda")
    return X if kind == "noise" else X.add_(torch.randn(2 * k, d, device="cuda")[torch.randint(2 * k, (n,)).cuda()])


def best_times(entrants):
    """Milliseconds, over interleaved rounds that follow one to warm up."""
    times = {name: [] for name in entrants}
    for _ in range(1 + ROUNDS):
        for name, run in entrants.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            run()
            torch.cuda.synchronize()
            times[name].append(1e3 * (time.perf_counter() - started))
    return {name: min(spent[1:]) for name, spent in times.items()}


def ours(X, k):
    return kmeans(X, k, init=X[:k], max_iter=ITERATIONS, stop="max_iter")


def flash(X, centers, iterations=ITERATIONS):
    """Its labels belong to the centers that the last iteration began with."""
    return batch_kmeans_Euclid(X[None], len(centers), iterations, init_centroids=centers[None].clone())[0][0]


def count_wrong(X, centers, labels):
    """Labels whose center is farther than another, in float64."""
    wrong, centers = 0, centers.double()
    for rows, own in zip(X[:CHECKED_ROWS].split(20_000), labels[:CHECKED_ROWS].split(20_000), strict=True):
        scores = (centers**2).sum(1) - 2 * rows.double() @ centers.T
        wrong += int((scores.gather(1, own.long()[:, None])[:, 0] > scores.min(1).values + 1e-11).sum())
    return wrong


def lloyd(shapes, kinds):
    print(f"ms: ours, flash, ours on float16, flash on float16; wrong labels in up to {CHECKED_ROWS} rows, likewise")
    for n, d, k in shapes:
        for kind in kinds:
            inputs, entrants, wrong = [X := generate(kind, n, d, k), X.half()], {}, []
            for X in inputs:
                entrants |= {("ours", X.dtype): partial(ours, X, k), ("flash", X.dtype): partial(flash, X, X[:k])}
                centers = torch.as_tensor((found := ours(X, k)).centers, device="cuda")
                wrong.append(count_wrong(X, centers, torch.as_tensor(found.labels, device="cuda")))
                wrong.append(count_wrong(X, centers := centers.to(X.dtype), flash(X, centers, 1)))
            times = "".join(f"{spent:9.1f}" for spent in best_times(entrants).values())
            print(f"{n:>9} x {d:<5}k={k:<5}{kind:7}{times}   {wrong}", flush=True)


def gap(x, c):
    return abs(x - c)


def term(shapes):
    """A feature takes two float32 additions. From Hopper on, a multiprocessor does 128 of them in a cycle."""
    card = torch.cuda.get_device_properties(0)
    additions = card.multi_processor_count * 128 * card.clock_rate
    for n, d, k in shapes:
        X = generate("noise", n, d, k)
        model = Result.from_centers(X[:k].cpu().numpy(), Metric(term=gap, center="median"))
        spent, limit = best_times({"predict": partial(model.predict, X)})["predict"], 2 * n * d * k / additions
        print(f"{n:>9} x {d:<5}k={k:<5} predict {spent:7.2f} ms, {spent / limit:.2f} times the limit", flush=True)


def default(shapes):
    for n, d, k in shapes:
        X, line = generate("groups", n, d, k), f"{n:>9} x {d:<5}k={k:<5}"
        for name, data in ("GPU", X), ("CPU", X.cpu().numpy()):
            kmeans(data[: n // 8], k, random_state=0)
            started = time.perf_counter()
            inertia = kmeans(data, k, random_state=0).inertia
            line += f"  {name} {1e3 * (time.perf_counter() - started):8.1f} ms, inertia {inertia:.6g}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=["lloyd", "other", "term", "default"])
    print(torch.cuda.get_device_name())
    jobs = {
        "lloyd": partial(lloyd, SHAPES, ["noise", "groups"]),
        "other": partial(lloyd, OTHER_SHAPES, ["groups"]),
        "term": partial(term, SHAPES),
        "default": partial(default, [*SHAPES[:3], OTHER_SHAPES[2], OTHER_SHAPES[4]]),
    }
    for job in parser.parse_args().jobs:
        jobs[job]()


if __name__ == "__main__":
    main()
