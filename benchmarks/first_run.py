"""The time of the README's first command, and of a fan-out, beside another version. Run it on idle cores.

    python -m benchmarks.first_run OTHER_METAFLOW -m local/OWNER/NAME [--repeats 3] [--only readme|fan-out]

OTHER_METAFLOW is the other version's `metaflow` program. The two take turns, once each has kept its weights.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"
FAN_OUT = """
rules = " ".join(f"Rule {n}: a part whose number ends in {n} is kept on shelf {n + 10}." for n in range(10))
question = f"{rules} On which shelf is this part kept?"
return await parallel(agent(question, context={"part": 4711 + 113 * n}, schema=int) for n in range(8))
"""


def jobs(folder):
    (folder / "fan_out.py").write_text(FAN_OUT)
    (folder / "start.py").write_text("return await agent('Say hello.', schema=bool)\n")
    goal = re.search(r'metaflow run "(.+?)"', README.read_text(encoding="utf-8"))[1]
    return {"start": ["exec", "start.py"], "readme": ["run", goal, "--yes"], "fan-out": ["exec", "fan_out.py"]}


def timed(program, arguments, folder):
    """The seconds of one run, and the tokens that it wrote."""
    began = time.perf_counter()
    command = [program, *arguments, "--json", "--store", folder / "runs.db"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began, json.loads(done.stdout)["usage"]["output_tokens"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["readme", "fan-out"])
    options = parser.parse_args()
    programs = [options.other.absolute(), Path(sys.executable).with_name("metaflow")]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        commands = {job: [*each, "-m", options.model] for job, each in jobs(folder).items()}
        for program in programs:
            timed(program, commands["start"], folder)
        print("| Job | Other, s | This, s | Ratio | Tokens written |\n|---|---|---|---|---|")
        for job in [options.only] if options.only else ["readme", "fan-out"]:
            rounds = [[timed(each, commands[job], folder) for each in programs] for _ in range(options.repeats)]
            (theirs, their_tokens), (ours, our_tokens) = (
                map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
            )
            print(f"| {job} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.2f} | {their_tokens:g} and {our_tokens:g} |")
            print(f"Each round: {[[round(seconds) for seconds, _ in each] for each in rounds]}", file=sys.stderr)


if __name__ == "__main__":
    main()
