"""A strict reader of funcmon's own logs that shares no code with the product's."""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

DATE = r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}\]"
META = re.compile(DATE + r"\[META\]\[funcmon\] (\{.*\}) *")
RECORD = re.compile(
    DATE + r"\[INFO\]\[funcmon\] name:(\S*) start:(\d+\.\d{3}) duration:(\d+\.\d{3}) rankId:(-?\d+) "
    r"pid:(\d+) pname:(\S*) tid:(\d+) tname:(\S*) extraInfo:(\S*)"
)
NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


@dataclass
class Record:
    name: str
    start_ns: int
    duration_ns: int
    rank: int
    pid: int
    pname: str
    tid: int
    tname: str
    extra: dict

    @property
    def ms(self):
        return self.duration_ns / 1e6

    @property
    def parts_ms(self):
        return {key[:-3]: ns / 1e6 for key, ns in self.extra.items() if re.fullmatch(r"[a-z-]+_ns", key)}


@dataclass
class Log:
    path: Path
    records: list = field(default_factory=list)
    metas: list = field(default_factory=list)

    def meta(self, kind):
        return [meta for meta in self.metas if meta["kind"] == kind]

    @property
    def totals(self):
        return {row["function"]: row for row in self.meta("totals")}

    @property
    def dropped(self):
        return max(line["count"] for line in self.meta("dropped"))


def parse_record(line):
    match = RECORD.fullmatch(line)
    assert match, line
    name, start, duration, rank, pid, pname, tid, tname, extra = match.groups()
    pairs = (pair.split(":") for pair in extra.split(";"))
    return Record(
        unquote(name),
        int(Decimal(start) * 1000),
        int(Decimal(duration) * 1000),
        int(rank),
        int(pid),
        unquote(pname),
        int(tid),
        unquote(tname),
        {unquote(key): json.loads(text) if NUMBER.fullmatch(text) else unquote(text) for key, text in pairs},
    )


def read_log(path):
    """Reads a log with its rotated parts, oldest first. A line that is still being written is left out."""
    log = Log(path)
    parts = sorted(path.parent.glob(path.name + ".*"), key=lambda part: -int(part.suffix[1:]))
    for part in [*parts, path]:
        for line in part.read_bytes().rpartition(b"\n")[0].decode("utf-8").splitlines():
            if meta := META.fullmatch(line):
                log.metas.append(json.loads(meta[1]))
            else:
                log.records.append(parse_record(line))
    return log


def read_logs(folder):
    return [read_log(path) for path in sorted(folder.glob("function_monitor_*.log"))]
