"""The page's flame graph, in a real browser."""

import pytest
from support import generated
from support.sampled_run import MAIN, POST, SOCKET, write_hung_log, write_odd_log, write_sampled_log


def box(page, text):
    return page.locator(".flame div", has_text=text)


def share(page, text):
    return box(page, text).bounding_box()["width"] / page.locator(".flame").bounding_box()["width"]


def colour(page, text):
    """Red, green and blue, as the box is painted."""
    return box(page, text).evaluate(
        """(node) => {
            const canvas = new OffscreenCanvas(1, 1).getContext("2d");
            canvas.fillStyle = getComputedStyle(node).backgroundColor;
            canvas.fillRect(0, 0, 1, 1);
            return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
        }"""
    )


def choose(page, view):
    page.get_by_role("button", name=view).click()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_three_views_show_the_line_its_wait_and_the_holder(job, show, scheme):
    write_sampled_log(job.log_dir)
    page = show()
    page.emulate_media(color_scheme=scheme)
    assert share(page, "post tracker.py:41") == pytest.approx(300 / 420, abs=0.002)
    assert share(page, f"blocked: {SOCKET}") == pytest.approx(300 / 420, abs=0.002)
    assert share(page, "tokenise prep.py:7") == pytest.approx(100 / 420, abs=0.002)
    assert box(page, "held by the thread tokeniser").count() == 1
    assert colour(page, "tracker.py") == colour(page, "prep.py") != colour(page, "readinto")
    assert "_regions" not in page.evaluate("JSON.stringify(data.flames)")

    box(page, "tracker.py").hover()
    assert page.locator(".tip").inner_text().split("\n") == [
        "post",
        "/job/tracker.py:41",
        "300 ms, 71.4% of the slow calls",
        "300 ms, 21.4% of the samples of the whole run",
    ]

    choose(page, "Whole run")
    assert share(page, "tracker.py") == pytest.approx(300 / 1400, abs=0.002)
    choose(page, "Difference")
    reddening = [red - blue for red, _, blue in (colour(page, it) for it in ("tracker", "train", "model"))]
    assert reddening[0] > 60 > abs(reddening[1]) and reddening[2] < -60


def test_zoom_search_and_folding(job, show):
    write_sampled_log(job.log_dir)
    page = show()
    assert box(page, "torch:").all_inner_texts() == ["torch: wrapped …", "torch: linear nn.py:4"]

    page.get_by_role("searchbox").fill("DISPATCH")
    assert page.locator(".flame .match").all_inner_texts() == ["torch: wrapped …"]
    assert page.locator(".found").inner_text() == "120 ms, 28.6%"
    page.get_by_role("searchbox").fill("(.*")
    assert page.locator(".found").inner_text() == "no match"
    page.get_by_role("searchbox").fill("")

    box(page, "model.py").click()
    assert box(page, "tracker.py").count() == 0
    assert share(page, "prep.py") == pytest.approx(100 / 120, abs=0.002)
    choose(page, "Zoom out")
    page.get_by_label("Fold libraries").uncheck()
    assert (box(page, "torch:").count(), box(page, "tracker.py").count()) == (4, 1)


def test_each_of_the_worst_calls_opens_to_its_stack(job, show):
    write_sampled_log(job.log_dir)
    page = show()
    assert page.locator("td.line").all_inner_texts() == ["tracker.py:41", "prep.py:7 on tokeniser"]
    sleep, gil = page.locator(".parts details").all()
    assert sleep.inner_text() == f"tracker.py:41 waiting on {SOCKET}"
    gil.locator("summary").click()
    assert "Held up by the thread tokeniser" in gil.inner_text()
    assert gil.locator(".own").first.inner_text() == "/job/prep.py:7 (tokenise)"


def test_a_hang_shows_its_stack_first(job, show):
    write_hung_log(job.log_dir)
    page = show()
    assert page.locator("td.innermost-frame-first").all_inner_texts()[1] == "/job/tracker.py:41 (post)"
    assert page.locator("h2").first.inner_text() == "Stacks of the hang"


def test_odd_names_stay_text(job, show):
    write_odd_log(job.log_dir)
    page = show()
    box(page, "blocked:").hover()
    texts = [*box(page, "<img").all_inner_texts(), page.locator(".tip b").inner_text()]
    assert len(texts) == 5 and page.locator("img").count() == 0
    assert all(text.isprintable() and r"</script><img src=x>; 7\n\u{0}" in text for text in texts)
    assert box(page, "\ufffd").count() == 2


def test_the_page_stays_small_and_says_what_it_left_out(job, show):
    for rank in range(100):
        write_sampled_log(
            job.log_dir,
            stalls={30: (300, [MAIN] + [("/job/walk.py", 2, "walk")] * (400 + rank) + POST[2:], {})},
            usual=lambda step, rank=rank: [MAIN, *[(f"/job/{rank}_{step}.py", n, "f") for n in range(5)]],
            rank=rank,
        )
    page = show()
    note = page.locator("section", has=page.locator(".flame")).locator(".hint").last.inner_text()
    for words in ("32 of the 100 slow calls", "15 of the 100 processes", "Recursion", "boxes are left out"):
        assert words in note
    assert page.evaluate("data.flames.nodes.length") == 3000
    assert page.evaluate("JSON.stringify(data.flames).length") < 400_000
    assert box(page, "walk.py").count() == 2
    assert share(page, "tracker.py") == pytest.approx(300 / 310, abs=0.002)


def test_a_steady_run_has_one_view_and_a_log_without_samples_has_none(job, show):
    log = write_sampled_log(job.log_dir, stalls={})
    assert show().locator(".controls .tabs button").all_inner_texts() == ["Whole run"]
    generated.write_log(log, generated.training_records(100))
    assert show().locator(".flame").count() == 0
