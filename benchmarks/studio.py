"""How long the studio takes to open a large run, beside a small one.

    python -m benchmarks.studio [--steps 10000]

Each time ends at the frame after the view is drawn, in Chromium. Loading starts with a fresh page's navigation to the
run, and the others with a click. It exits 1 if the large run takes a second to open.
"""

import argparse
import os
import statistics
import sys
import tempfile

from playwright.sync_api import sync_playwright

from tests.harness import cli, script
from tests.studio.helper import Studio, launch

SCRIPT = """class Label(BaseModel):
    topic: Literal["billing", "outage", "idea"]

labels = await parallel(agent(f"Label ticket {n}.", schema=Label, name=f"ticket {n}") for n in range(inputs["count"]))
return [{"ticket": n, "topic": each.topic} for n, each in enumerate(labels)]
"""
# Timed inside the page, so that Playwright's own polling does not count.
WATCH = """window.drawn = (selector) => new Promise((resolve) => {
    const look = () => requestAnimationFrame(() =>
        document.querySelector(selector) ? setTimeout(() => resolve(performance.now())) : look());
    look();
});
window.opened = drawn(".node");"""
CLICK = """async ([target, sign]) => {
    const began = performance.now();
    document.querySelector(target).click();
    return await drawn(sign) - began;
}"""
SMALL, REPEATS, BAR = 10, 7, 1000


def timed(browser, url):
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.add_init_script(WATCH)
        page.goto(url)
        loaded = page.evaluate("opened")
        page.evaluate(CLICK, ['nav a[href="#/chat"]', ".chat"])
        return {
            "load the page": loaded,
            "open the run": page.evaluate(CLICK, [f'nav a[href="#{url.partition("#")[2]}"]', ".node"]),
            "show the timeline": page.evaluate(CLICK, ['[data-key="Run-timeline"]', ".row"]),
            "open a step": page.evaluate(CLICK, ["#row-5", ".reply"]),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    sizes = (SMALL, parser.parse_args().steps)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.chdir(folder)
        flags = ("--mock", "--store", "runs.db", "--max-calls", max(sizes))
        runs = [cli("exec", script(SCRIPT), "-i", f'{{"count": {n}}}', "--json", *flags).json["run"] for n in sizes]
        with Studio(*flags) as studio:
            browser = launch(playwright)
            rounds = [[timed(browser, f"{studio.url}#/runs/{run}") for run in runs] for _ in range(REPEATS)]
    print(f"{f'median of {REPEATS}':20}{f'{sizes[0]:,} steps':>14}{f'{sizes[1]:,} steps':>16}{'ratio':>8}")
    medians = {name: [statistics.median(each[at][name] for each in rounds) for at in (0, 1)] for name in rounds[0][0]}
    for name, (small, large) in medians.items():
        print(f"{name:20}{small:11.0f} ms{large:13.0f} ms{large / small:8.1f}")
    return medians["open the run"][1] >= BAR


if __name__ == "__main__":
    sys.exit(main())
