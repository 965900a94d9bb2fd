"""A learner's hands on the page of an exercise set."""

import json
import re

from playwright.sync_api import expect

from tokenbook.course import content

PATIENCE = 120_000  # milliseconds, for Python to start on a busy machine


def solution(exercise):
    cells = content.read_notebook(content.solutions()[content.set_name(exercise[:2])])["cells"]
    source = next(cell["source"] for cell in cells if cell["id"] == exercise)
    return re.sub(r"\n *### \w+ SOLUTION", "", source)


class SetPage:
    def __init__(self, page, address, name):
        self.page = page
        page.set_default_timeout(PATIENCE)
        page.goto(f"{address}/{name}.html")
        self.told = page.locator(".exercise-told")
        self.score = page.locator(".exercise-score strong")

    def editor(self, exercise):
        self.page.locator(f"#cell-{exercise}").scroll_into_view_if_needed()
        return self.page.locator(f"#cell-{exercise} .cm-content")

    def panel(self, exercise):
        return self.page.locator(f"#cell-{exercise} + .exercise-panel")

    def source(self, exercise):
        editor = self.editor(exercise)
        editor.wait_for()
        return "\n".join(editor.locator(".cm-line").all_text_contents())

    def write(self, exercise, source):
        self.editor(exercise).press("ControlOrMeta+a")
        self.page.keyboard.insert_text(source)

    def press(self, exercise, label):
        self.panel(exercise).get_by_role("button", name=label, exact=True).click()

    def check(self, exercise, source=None):
        """What the panel says once the check has ended."""
        if source is not None:
            self.write(exercise, source)
        self.press(exercise, "Check")
        return self.settled(exercise)

    def settled(self, exercise):
        panel = self.panel(exercise)
        expect(panel).not_to_have_attribute("data-state", "running", timeout=PATIENCE)
        return panel.inner_text()

    def points(self, exercise):
        return int(self.panel(exercise).locator(".exercise-points").inner_text().split()[0])

    def check_all(self):
        self.page.get_by_role("button", name="unchecked answer").click()
        expect(self.told).to_contain_text("Checked", timeout=PATIENCE)

    def export(self, folder):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name="Export my work").click()
        path = folder / download.value.suggested_filename
        download.value.save_as(path)
        return path

    def upload(self, data, name="mine.ipynb"):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
        self.page.locator(".exercise-overview [type=file]").set_input_files(file)
