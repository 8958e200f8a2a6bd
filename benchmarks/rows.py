"""A per-row job on 50,000 rows beside 5,000, from a CSV file to a CSV file, with invented answers. Linux only.

    python benchmarks/rows.py [SMALL LARGE]

The bar: ten times the rows take at most 11 times as long, and metaflow's processes stay under 500 MiB together.
Their peaks are added, which can only overstate the memory in use at any one moment. Run it on idle cores.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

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


def peaks_of(pid):
    """The most KiB that each of a process and its descendants has held so far."""
    peaks = {}
    with suppress(OSError, TypeError):  # it has just ended
        peaks[pid] = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                peaks |= peaks_of(child)
    return peaks


def cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure(job, rows):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "in.csv", rows)
        options = ["--mock", "--max-calls", str(2 * rows), "--store", "runs.db", "-o", "out.csv"]
        start, cpu_start, most = time.perf_counter(), cpu_seconds(), 0
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "metaflow", *job, *options]
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            while process.poll() is None:
                most = max(most, sum(peaks_of(process.pid).values()))
                time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit((folder / "log").read_text()[-2000:])
        with (folder / "out.csv").open(newline="", encoding="utf-8-sig") as file:
            if [int(row["id"]) for row in csv.DictReader(file)] != list(range(rows)):
                sys.exit("The rows did not all come back in order.")
    return seconds, cpu_seconds() - cpu_start, most / 1024


def main(small=5000, large=50_000):
    met = True
    for name, job in JOBS.items():
        results = [measure(job, rows) for rows in (small, large)]
        for rows, (seconds, cpu, mib) in zip((small, large), results, strict=True):
            print(f"{name:10}{rows:8,} rows {seconds:7.1f} s {cpu:7.1f} s of CPU {mib:6.0f} MiB")
        ratio, bar = results[1][0] / results[0][0], SLACK * large / small
        print(f"{name:10}{ratio:.1f} times as long, against a bar of {bar:.0f}\n", flush=True)
        met &= ratio <= bar and results[1][2] < MOST_MIB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
