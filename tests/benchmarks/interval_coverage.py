"""The coverage table of docs/statistics.md: python -m tests.benchmarks.interval_coverage [RUNS_PER_CELL]"""

import sys
from statistics import fmean

from tests.support.coverage import KINDS, coverage

if __name__ == "__main__":
    for kind in KINDS:
        cells = coverage(kind, int(sys.argv[1]) if sys.argv[1:] else 1000)
        cell, worst = min(cells, key=lambda each: each[1])
        mean = fmean(share for _, share in cells)
        print(
            f"{kind.__name__}: {len(cells)} cells, mean {mean:.1%}, worst {worst:.1%} at {cell}", flush=True
        )
