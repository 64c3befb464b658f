"""Real traces of torch.profiler, beside their logs."""

import gzip
import json

import pytest
from support.generated import MS, preamble, write_log
from support.profiles import FIXTURES, check_viewers, dated, idle_by_region, in_zone, named, report, sample
from support.traces import calls, convert, of_category

H100, TORCH_PAIR = FIXTURES / "h100_pair", FIXTURES / "original-logs" / "torch_pair"
H100_IDLE_MS = {
    "forward": 147.816,
    "data": 49.253,
    "item": 2.638,
    "step": 0.182,
    "backward": 0.121,
    "optimizer": 0.058,
    "log": 0.048,
    None: 0.972,
}


def true_offset_ns(folder):
    return json.loads((folder / "anchor.json").read_text())["realtime_minus_monotonic_raw_ns"]


def overhang_us(events, name):
    """How far each annotation reaches out of the region of the same name."""
    regions, annotations = named(events, name, "function"), named(events, name, "user_annotation")
    assert len(regions) == len(annotations) > 0
    return [
        max(region["ts"] - inner["ts"], inner["ts"] + inner["dur"] - region["ts"] - region["dur"])
        for region, inner in zip(regions, annotations)
    ]


def test_a_live_runs_annotations_lie_inside_their_regions(job):
    pytest.importorskip("torch")
    job.run(
        """
        import time, torch, funcmon
        torch.manual_seed(0)
        model, batch = torch.nn.Linear(64, 64), torch.ones(8, 64)
        with torch.profiler.profile(record_shapes=True, with_stack=True, profile_memory=True) as profile:
            for _ in range(20):
                with funcmon.region("train"), torch.profiler.record_function("train"):
                    model(batch).sum().backward()
                time.sleep(0.01)
        profile.export_chrome_trace("profile.json")
        with torch.profiler.profile() as profile:
            for _ in range(200):
                with torch.profiler.record_function("around"), funcmon.region("around"):
                    with funcmon.region("tight"), torch.profiler.record_function("tight"):
                        pass
        profile.export_chrome_trace("tight.json")
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    trace = json.loads((job.folder / "profile.json").read_text(), parse_float=str)
    base_ns = trace.pop("baseTimeNanoseconds")
    (job.folder / "last.json.gz").write_bytes(
        gzip.compress(json.dumps({**trace, "baseTimeNanoseconds": base_ns}).encode())
    )
    for event in trace["traceEvents"]:
        whole, _, fraction = str(event["ts"]).partition(".")
        event["ts"] = f"{int(whole) + base_ns // 1000}.{fraction}"
    (job.folder / "absent.json").write_text(json.dumps(trace))

    for profile in ("last.json.gz", "absent.json", "profile.json"):
        events, said = convert(job, "logs", "--with", profile)
        assert "by the log's clock anchors" in said and "warning" not in said
        assert max(overhang_us(events, "train")) <= 5
    slices = [e for e in check_viewers(job.folder / "trace.json") if e["ph"] == "X"]
    assert len([e for e in slices if e["cat"] not in ("function", "gc", "step")]) == sum(
        e["ph"] == "X" for e in trace["traceEvents"]
    )

    for clock in ("auto", "raw"):
        events, _ = convert(job, "logs", "--with", "tight.json", "--clock", clock)
        assert max(overhang_us(events, "tight")) <= 5
        around = zip(named(events, "around", "user_annotation"), named(events, "around", "function"))
        assert all(a["ts"] - 5 <= b["ts"] and b["ts"] + b["dur"] <= a["ts"] + a["dur"] + 5 for a, b in around)


@pytest.mark.parametrize(
    ("hours", "zone"),
    [(0, "+00:00"), (8, "+08:00"), (5.5, "+05:30"), (-3.5, "-03:30"), (5.75, "+05:45"), (-12, "-12:00")],
)
def test_an_original_log_lines_up_by_its_dates_in_any_zone(job, hours, zone):
    text = (TORCH_PAIR / "function_monitor_20866.log").read_text()
    write_log(job.log_dir / "function_monitor_20866.log", in_zone(text, hours))
    events, said = convert(job, "logs", "--with", TORCH_PAIR / "torch_trace.json")
    assert f"by the log's dates, taken as UTC{zone}, within about 1 ms" in said and "warning" not in said
    true_us = (1456153048464 + true_offset_ns(TORCH_PAIR)) // 1000
    assert abs(named(events, "step", "function")[0]["ts"] - true_us) < 500
    assert max(overhang_us(events, "step")) < 500


def test_a_folder_with_the_log_and_its_trace_gives_only_the_profile(job):
    events, said = convert(job, TORCH_PAIR, "--with", TORCH_PAIR)
    assert len(calls(events)) == 6 and len(of_category(events, "user_annotation")) == 5
    assert "warning" not in said


def test_the_h100s_idle_time_goes_to_regions_and_stalls(job):
    answer = report(job, H100, "--with", H100, "--offset-ns", true_offset_ns(H100))
    assert list(answer["device_idle"]) == ["total_ms", "by_region"]
    assert answer["device_idle"]["total_ms"] == pytest.approx(201.089, abs=0.001)
    assert idle_by_region(answer) == pytest.approx(H100_IDLE_MS, abs=0.001)
    (device,) = answer["devices"]
    assert (round(device["span_ms"], 3), device["tid"], device["limit"]) == (730.982, 683, "host")
    stalls = [
        (c["name"], c["step"], round(c["device_idle_ms"], 3), c["starved_device"])
        for c in answer["slow_calls"]
    ]
    assert stalls == [("forward", 2, 144.252, True), ("data", 4, 40.496, True), ("log", 6, 0.046, False)]


def test_the_report_tells_starving_stalls_from_hidden_ones(job):
    text = job.funcmon("report", H100, "--with", H100 / "torch_trace.json.gz", "--html", "page.html").stdout
    starved, _, hidden = text.partition("1 stall cost the device nothing, because queued work hid it:\n")
    assert "The host is the limit: the device was idle for 201 ms of 731 ms (28%)" in starved
    assert "2 stalls starved the device, for 185 ms:\n  - `forward` in step 2" in starved
    assert hidden.startswith("  - `log` in step 6")
    assert "2 stalls starved the device" in (job.folder / "page.html").read_text()


def test_the_h100s_trace_is_whole_in_both_viewers(job):
    job.funcmon("convert", H100, "--with", H100)
    events = check_viewers(job.folder / "trace.json")
    assert (len(calls(events)), sum(event["ph"] == "X" for event in events)) == (56, 56 + 13_659)


def test_one_rank_of_128_has_the_idle_time_that_its_authors_give(job):
    profile, offset_ns = sample("cuda/nccl_128"), 1682725898 * 10**9
    call = dated("step", 0, 2000 * MS, offset_ns, rank=1, pid=4045)
    write_log(job.log_dir / "a.log", preamble(1, 4045, offset_ns=offset_ns), call)
    answer = report(job, "logs", "--with", profile)
    (device,) = answer["devices"]
    assert (device["span_ms"], device["idle_ms"], idle_by_region(answer)) == (
        1231.186,
        651.136,
        {"step": 651.136},
    )
    assert device["communication_ms"] > 0
    job.funcmon("convert", "logs", "--with", profile)
    assert of_category(check_viewers(job.folder / "trace.json"), "kernel")[0]["ts"] >= 1682725898082381
