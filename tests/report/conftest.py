import json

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
