import json
import shutil

import pytest


class Report:
    """`funcmon report` on some logs, as text and as JSON."""

    def __init__(self, job, arguments):
        self.job, self.arguments = job, arguments
        self.json = json.loads(job.funcmon("report", "--json", *arguments).stdout)

    def __getitem__(self, key):
        return self.json[key]

    @property
    def text(self):
        return self.job.funcmon("report", *self.arguments).stdout

    @property
    def opening(self):
        return self.job.funcmon("report", "--brief", *self.arguments).stdout

    @property
    def blamed(self):
        return {(row["rank"], row["function"], row["cause"]) for row in self["stragglers"]}

    def slow_call(self, name, step):
        return next(row for row in self["slow_calls"] if (row["name"], row["step"]) == (name, step))

    def function(self, name):
        return next(row for row in self["functions"] if row["name"] == name)


@pytest.fixture
def report(job):
    return lambda *arguments: Report(job, arguments or [job.log_dir])


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(job, browser):
    """Opens the page of the job's logs. The test fails on any message, error or request."""
    page, troubles = browser.new_page(), []
    path = job.folder / "report.html"
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))

    def open_page():
        job.funcmon("report", job.log_dir, "--html", path)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert troubles == []
