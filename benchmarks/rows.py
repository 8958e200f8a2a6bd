"""A per-row job on 50,000 rows beside 5,000, from a CSV file to a CSV file, with invented answers. Linux only.

    python -m benchmarks.rows [SMALL LARGE]

The bar: ten times the rows take at most 11 times as long, and metaflow's processes stay under 500 MiB together.
Their peaks are added, which can only overstate the memory in use at any one moment. Run it on idle cores.
"""

import csv
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.measuring import METAFLOW, measure

MOST_MIB, SLACK = 500, 1.1
JOBS = {
    "run": ["run", "Label each ticket with a category and urgency", "-i", "tickets=@in.csv", "--yes"],
    "exec map": ["exec", "map", "--goal", "Label the ticket", "-i", "items=@in.csv", "-i", "schema=category,urgency"],
}


def write_table(path, rows):
    message = "The parcel for order {} came late and its box was wet. Please send another, or refund it. " * 2
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["id", "subject", "message"])
        table.writerows([f"{n:06}", f"Order {n}", message.format(n, n)] for n in range(rows))


def once(job, rows):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_table(Path("in.csv"), rows)
        took = measure([*METAFLOW, *job, "--mock", "--max-calls", 2 * rows, "--store", "runs.db", "-o", "out.csv"])
        with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
            if [int(row["id"]) for row in csv.DictReader(file)] != list(range(rows)):
                sys.exit("The rows did not all come back in order.")
    return took.seconds, took.cpu, took.mib


def main(small=5000, large=50_000):
    met = True
    for name, job in JOBS.items():
        results = [once(job, rows) for rows in (small, large)]
        for rows, (seconds, cpu, mib) in zip((small, large), results, strict=True):
            print(f"{name:10}{rows:8,} rows {seconds:7.1f} s {cpu:7.1f} s of CPU {mib:6.0f} MiB")
        ratio, bar = results[1][0] / results[0][0], SLACK * large / small
        print(f"{name:10}{ratio:.1f} times as long, against a bar of {bar:.0f}\n", flush=True)
        met &= ratio <= bar and results[1][2] < MOST_MIB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
