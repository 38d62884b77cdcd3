"""How many times faster than the usual code each function, class and loss is: the range over its variants."""

import re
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
                    if re.search(args.only, f"{name} {interface} {variant}"):
                        slow, fast = best_times(theirs, ours, rounds=3, seconds=0.004)
                        ratios[name, interface][shape].append(slow / fast)
                        if args.every_cell:
                            times = map(milliseconds, (slow, fast))
                            print_row(name, interface, variant, shape, *times, f"{slow / fast:.2f}x")

    sizes = ["B, K, T = {}, {}, {}".format(*shape) for shape in SHAPES]
    print_header("", "Through", *sizes)
    for (name, interface), row in sorted(ratios.items(), key=lambda item: item[0][1]):
        print_row(f"`{name}`", interface, *(spread(row[shape]) for shape in SHAPES))
    print("\nThe median, and how many cells are at least as fast as the usual code:\n")
    print_header("Through", *sizes)
    for interface in sorted({way for _, way in ratios}):
        cells = [[r for (_, way), row in ratios.items() if way == interface for r in row[shape]] for shape in SHAPES]
        print_row(interface, *(f"{statistics.median(c):.1f}x, {sum(r >= 1 for r in c)} of {len(c)}" for c in cells))


def spread(ratios):
    low, high = (f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}" for ratio in (min(ratios), max(ratios)))
    return f"{low}x" if low == high else f"{low} to {high}x"


if __name__ == "__main__":
    main()
