"""Who moves the step: the optimizer, until the program does it itself."""

from __future__ import annotations

import sys

from funcmon import _native


class StepCounter:
    def __init__(self) -> None:
        self._moved_by_program = False
        self._optimizer_is_ahead = False

    def move_by_program(self, number: int | None) -> None:
        # A program's first `step()` ends the same step as the optimizer just did.
        if number is not None or not self._optimizer_is_ahead:
            _native.step(number, not self._optimizer_is_ahead)
        self._moved_by_program = True
        self._optimizer_is_ahead = False
        self.follow_profile_window()

    def move_by_optimizer(self) -> None:
        if not self._moved_by_program:
            _native.step()
            self._optimizer_is_ahead = True
            self.follow_profile_window()

    def follow_profile_window(self) -> None:
        """Starts or stops the profiler, as `profile_steps` says of this step."""
        profiling = _native.is_profiling()
        if profiling or "funcmon._profile" in sys.modules:
            from funcmon._profile import window

            window.follow(profiling, _native.settings()["log_dir"])


counter = StepCounter()
