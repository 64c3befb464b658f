"""The scoreboard's quickest faulty jobs. The machine may be crowded, so the fault need not come first."""

import pytest
from truth import run as truth

QUICK = ["mlp-blocking-logger", "mlp-hang", "mlp-crash", "compiled-recompile", "ddp-late-between"]


@pytest.mark.parametrize("case", [case for case in truth.CASES if case.name in QUICK], ids=lambda it: it.name)
def test_the_fault_of_an_unedited_job_is_found(tmp_path, case):
    pytest.importorskip("torch")
    truth.run(case, tmp_path)
    result = truth.judge(case, tmp_path, crowded=True)
    assert result.right, result
