"""The phase `optimizer`, which also counts the steps."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch

from funcmon._dynamo import never_compiled, tracing
from funcmon._steps import counter
from funcmon.torch._identities import Instances
from funcmon.torch._patches import Function, Phase, Watchlist, always_recorded, patch

_OPTIMIZER = always_recorded("optimizer")
_optimizer = Phase()
_instances = Instances("optimizer")

# Whether each one may end a step.
_watched: Watchlist[bool] = Watchlist()


def watch_optimizers(undo: contextlib.ExitStack, optimizers: Sequence[Any]) -> None:
    for optimizer in optimizers:
        _watched.add(undo, optimizer, optimizer is optimizers[-1])
        if "step" in getattr(optimizer, "__dict__", ()):
            # A learning-rate scheduler has put its own there, which goes past the class's.
            patch(undo, optimizer, "step", functools.partial(_timed_bound_step, optimizer))
        else:
            patch(undo, type(optimizer), "step", _timed_step)


def watch_every_optimizer(undo: contextlib.ExitStack) -> None:
    classes: set[type] = set()

    def wrap_init(original: Function) -> Function:
        @functools.wraps(original)
        @never_compiled
        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if type(self) not in classes:
                classes.add(type(self))
                patch(undo, type(self), "step", _timed_step)
            counter.follow_profile_window()

        return __init__

    _watched.everything = True
    patch(undo, torch.optim.Optimizer, "__init__", wrap_init)


def _timed_step(original: Function) -> Function:
    watched, known_tags = _watched.by_id, _instances.by_id

    @functools.wraps(original)
    @never_compiled
    def funcmon_phase(*args: Any, **kwargs: Any) -> Any:
        if tracing() or _optimizer.open or not args:
            return original(*args, **kwargs)
        key = id(args[0])
        if not (key in watched or _watched.everything):
            return original(*args, **kwargs)
        tags = known_tags.get(key) or _instances.tags(args[0])
        try:
            _optimizer.open = True
            with _OPTIMIZER.region(tags):
                result = original(*args, **kwargs)
        finally:
            _optimizer.open = False
        if watched.get(key, True):
            _turns.stepped(args[0])
        return result

    return funcmon_phase


def _timed_bound_step(optimizer: Any, original: Function) -> Function:
    @functools.wraps(original)
    @never_compiled
    def step(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    return MethodType(_timed_step(step), optimizer)


class _Turns:
    """Where several optimizers take turns, finds the one that comes last, and lets it end the step."""

    def __init__(self) -> None:
        self._last: Callable[[], object] = lambda: None
        self._known: Watchlist[None] = Watchlist()
        self._since_step: set[int] = set()

    @never_compiled
    def stepped(self, optimizer: Any) -> None:
        last = self._last()
        if last is optimizer:
            self._since_step.clear()
            counter.move_by_optimizer()
            return
        ends_step = last is None or id(optimizer) in self._since_step
        is_new = not self._known.includes(optimizer)
        if is_new:
            self._known.add(None, optimizer, None)
        if ends_step or is_new:
            with contextlib.suppress(TypeError):
                self._last = weakref.ref(optimizer)
        if ends_step:
            self._since_step.clear()
            counter.move_by_optimizer()
        else:
            self._since_step.add(id(optimizer))


_turns = _Turns()
