"""The page, in a real browser."""

import pytest
from support.generated import preamble, stepping_records, write_log
from support.simulated import FORWARD, record, write_job

NASTY = "</script><img src=x><!--"


def chart_in(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title)).locator(".chart").first


def place_of_colour(chart, variable):
    """Where on the page a chart has the colour of a CSS variable, or None."""
    chart.scroll_into_view_if_needed()
    return chart.locator("canvas").evaluate(
        """(canvas, variable) => {
            const wanted = theme(variable).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
            const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
            copy.drawImage(canvas, 0, 0);
            const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
            const box = canvas.getBoundingClientRect();
            for (let at = 0; at < data.length; at += 4) {
                const near = (value, index) => Math.abs(data[at + index] - value) < 6;
                const [x, y] = [(at / 4) % canvas.width, Math.floor(at / 4 / canvas.width)];
                if (data[at + 3] > 200 && wanted.every(near)) return [box.left + x + 1, box.top + y + 2];
            }
        }""",
        variable,
    )


def test_the_charts_show_a_stall_in_its_colour_and_names_stay_text(job, show):
    lines = []
    for step in range(5000):
        parts = {"cpu": 10 + step % 7 / 20, "gc": 200 * (step == 3210)}
        counts = {"event-page-faults": step % 7, f"event-{NASTY}": step}
        lines.append(record(NASTY, step * 250, parts, step=step, extra={**counts, "tag-shard": NASTY}))
    write_log(job.log_dir / "function_monitor_7.log", lines, record("once", 1.3e6, {}))
    page = show()

    assert page.locator("img").count() == 0
    assert NASTY in page.locator("header").inner_text()
    assert page.locator("canvas").count() == 5
    assert page.locator(".bar span").count() == 2
    assert page.locator(".labels").inner_text() == f"shard={NASTY}"
    assert (job.folder / "report.html").stat().st_size < 400_000

    timeline = chart_in(page, "Each function")
    page.mouse.move(*place_of_colour(timeline, "gc"))
    assert page.locator(".tip").inner_text().split("\n") == [
        f"{NASTY}: 210 ms",
        "garbage collection (gc)",
        "step 3210",
    ]

    box = timeline.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100, steps=3)
    page.mouse.up()
    assert place_of_colour(timeline, "gc") is None
    timeline.dblclick()
    assert place_of_colour(timeline, "gc")

    page.get_by_role("button", name="once").click()
    assert page.locator("canvas").count() == 3


def test_the_page_opens_with_the_breakdown_and_the_steps_of_the_rank_at_fault(job, show):
    for rank, parts in enumerate([{"blocked": 90}, {"gc": 80}]):
        lines = stepping_records(
            3000, lambda step, parts=parts: parts if step == 2345 else {}, rank, 100 + rank
        )
        write_log(job.log_dir / f"{rank}.log", preamble(rank, 100 + rank), lines)
    page = show()

    assert page.locator("h2").all_inner_texts()[:2] == ["Where the time went", "Step time"]
    pieces = page.locator(".breakdown span").all()
    widths = {piece.inner_text(): piece.bounding_box()["width"] for piece in pieces}
    assert widths["work"] / widths["(unmonitored)"] == pytest.approx(5, rel=0.05)

    assert page.evaluate("data.steps.ms.length") == 1201
    page.mouse.move(*place_of_colour(chart_in(page, "Step time"), "gc"))
    assert page.locator(".tip").inner_text().split("\n") == [
        "(step): 92 ms",
        "garbage collection (gc)",
        "rank 1, step 2345",
    ]


def test_every_cause_has_a_colour_of_its_own(job, show):
    write_log(job.log_dir / "function_monitor_7.log")
    colours = show().evaluate("Object.fromEntries(data.causes.map(([cause]) => [cause, theme(cause)]))")
    assert colours["compile"] and len(set(colours.values()) - {""}) == len(colours)


def test_the_heat_map_shows_one_straggler_among_many_ranks(job, show):
    def delay(rank, step, function):
        return {"gc": 90} if (rank, step, function) == (411, 4, FORWARD) else {}

    write_job(job.log_dir, ranks=600, steps=8, delay=delay)
    page = show()
    page.mouse.move(*place_of_colour(chart_in(page, "Ranks by step"), "heat"))
    assert page.locator(".tip").inner_text().startswith("rank 411 is")


def test_time_starts_at_the_first_record_and_not_with_the_jobs_set_up(job, show):
    lines = [record("work", 60_000 + step * 500, {"cpu": 10}, step=step, rank=0) for step in range(3)]
    write_log(job.log_dir / "function_monitor_7.log", preamble(pid=7), lines)
    assert show().evaluate("data.functions[0].seconds") == [0, 0.5, 1]


def test_a_log_without_calls_gives_a_page_that_says_so(job, show):
    write_log(job.log_dir / "function_monitor_7.log")
    assert "no calls" in show().locator("header").inner_text()
