"""A log that a release wrote gives the same calls in every later one. The fixtures must never be changed."""

import json

import pytest
from support.jobs import REPOSITORY
from support.traces import calls, convert

FORMATS = sorted((REPOSITORY / "tests/fixtures/formats").iterdir())


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_it_opens_whole(job, folder):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    logs = sorted(folder.glob("*.log"))
    events, _ = convert(job, *logs, "--clock", "raw")
    found = sorted(calls(events), key=lambda call: call["ts"])
    assert len(found) == len(expected["records"])
    for call, record in zip(found, expected["records"]):
        assert (call["name"], call["pid"], call["ts"] * 1000) == (
            record["name"],
            record["pid"],
            record["start_ns"],
        )
        args = json.loads(json.dumps(call["args"], default=float))
        assert {key: args[key] for key in record["args"]} == record["args"]

    report = json.loads(job.funcmon("report", *logs, "--json").stdout)
    assert {row["name"]: row["calls"] for row in report["functions"]} == expected["calls_by_function"]
    assert [region["name"] for region in report["open_regions"]] == expected["open_regions"]


def test_the_format_that_is_written_has_a_fixture(job):
    job.run("import funcmon\nwith funcmon.region('r', 0): pass")
    assert str(job.logs()[0].meta("header")[0]["format"]) in {folder.name for folder in FORMATS}
