"""How many times faster than the usual code each function, class and loss is: the range over its variants."""

import statistics
from collections import defaultdict

import torch
from cases import FAMILIES
from timing import arguments, best_times, milliseconds, print_header, print_row

SHAPES = [(24, 6, 50), (256, 10, 30), (3000, 8, 60)]


def main():
    args = arguments(__doc__, every_cell={"action": "store_true", "help": "print each variant, with its times"})
    ratios = defaultdict(lambda: defaultdict(list))
    for shape in SHAPES:
        for family, variants in FAMILIES.items():
            for variant in variants:
                with torch.device(args.device):  # only while the inputs are made
                    rows = list(family(shape, variant))
                for name, interface, theirs, ours in rows:
                    if args.only in f"{name} {interface} {variant}":
                        slow, fast = best_times(theirs, ours, rounds=5, seconds=0.004)
                        ratios[name, interface][shape].append(slow / fast)
                        if args.every_cell:
                            times = map(milliseconds, (slow, fast))
                            print_row(name, interface, variant, shape, *times, f"{slow / fast:.2f}x")

    print_header("", "Through", *("B, K, T = {}, {}, {}".format(*shape) for shape in SHAPES))
    computes = [r for (_, way), row in ratios.items() if way == "compute" for cell in row.values() for r in cell]
    for (name, interface), row in sorted(ratios.items(), key=lambda item: item[0][1], reverse=True):
        if interface != "compute":
            print_row(f"`{name}`", interface, *(spread(row[shape]) for shape in SHAPES))
    if computes:
        print(f"\ncompute, over all classes and sizes: {spread(computes)}")
    for shape in SHAPES:
        cells = [ratio for (_, way), row in ratios.items() if way != "compute" for ratio in row[shape]]
        if cells:
            shares = (f"{sum(ratio >= goal for ratio in cells)} at least {goal}x" for goal in (1, 2, 10))
            print(f"{shape}: {len(cells)} cells, {', '.join(shares)}; median {statistics.median(cells):.1f}x")


def spread(ratios):
    low, high = (f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}" for ratio in (min(ratios), max(ratios)))
    return f"{low}x" if low == high else f"{low} to {high}x"


if __name__ == "__main__":
    main()
