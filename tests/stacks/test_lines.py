"""Stalls of every cause, injected at known lines, get those lines."""

import pytest
from support.jobs import Job
from support.stall_lines import CASES, score


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return score(Job(tmp_path_factory.mktemp("lines")), "no-capabilities", [0.2, 0.2])


def right_call(results, name):
    if name not in results:
        pytest.skip("this host cannot inject it")
    # On a busy host, one of the two may be mostly a wait for a core.
    right = [call for verdict, call in results[name] if verdict == "right"]
    assert right, results[name]
    return right[0]


@pytest.mark.parametrize("name", CASES)
def test_the_line_is_named(results, name):
    right_call(results, name)


def test_a_wait_on_a_socket_gives_the_peer(results):
    assert "127.0.0.1:" in right_call(results, "silent_server")["waiting_on"]


def test_the_holder_of_the_gil_is_named_although_it_is_not_monitored(results):
    call = right_call(results, "gil_in_c")
    assert call["holder"]["tid"] != call["tid"] and call["holder"]["where"]["function"] == "hold"


def test_the_stack_is_whole_and_has_no_frame_of_funcmons(results):
    functions = [frame["function"] for frame in right_call(results, "depth_500")["stack"]]
    assert functions[:501] == ["descend"] * 501
    assert functions[501:504] == ["<lambda>", "call", "inject"]
