"""How long a check takes in the page, for every solution that needs no JAX.

    python benchmarks/page_checks.py

It reads the built site, and needs `chromium` on PATH. Python's files come from this machine, so a
reader's first check also waits for their download.
"""

import functools
import shutil
import statistics
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

from tokenbook.course import content

SITE = Path(__file__).parents[1] / "_build" / "html"
TIME_EACH_TWICE = """async (sources) => {
    const part = (name) => import(`../_static/exercises/${name}.js`);
    const [{ course }, { checkExercise }, work] =
        await Promise.all(["course", "checking", "work"].map(part));
    const exercises = course.sets.flatMap((set) => set.exercises).filter((e) => !e.needsJax);
    const seconds = {};
    for (const exercise of exercises.flatMap((each) => [each, each])) {
        work.saveAnswer(exercise, sources[exercise.id]);
        const start = performance.now();
        await checkExercise(exercise, () => {}, new AbortController().signal);
        (seconds[exercise.id] ??= []).push((performance.now() - start) / 1000);
        if (!work.standing(exercise).done) throw new Error(`${exercise.id} lost points`);
    }
    return seconds;
}"""


def check_seconds() -> dict[str, list[float]]:
    """For each exercise in order, its first check and its second."""
    notebooks = map(content.read_notebook, content.solutions().values())
    sources = {cell["id"]: cell["source"] for each in notebooks for cell in each["cells"]}
    handler = functools.partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/book/progress.html")
        seconds: dict[str, list[float]] = page.evaluate(TIME_EACH_TWICE, sources)
        server.shutdown()
    return seconds


if __name__ == "__main__":
    seconds = check_seconds()
    loading = next(iter(seconds))
    print(f"{len(seconds)} exercises. With loading Python: {seconds[loading][0]:.2f} s")
    for turn, label in enumerate(["first", "second"]):
        times = {name: both[turn] for name, both in seconds.items() if turn or name != loading}
        slowest = sorted(times, key=times.__getitem__, reverse=True)[:5]
        print(f"An exercise's {label} check: median {statistics.median(times.values()):.2f} s")
        print("  slowest:", ", ".join(f"{name} {times[name]:.2f} s" for name in slowest))
