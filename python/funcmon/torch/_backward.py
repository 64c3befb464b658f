"""The phase `backward`."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from funcmon._dynamo import never_compiled, tracing
from funcmon.torch import _ddp
from funcmon.torch._patches import Function, Phase, Watchlist, always_recorded, patch

_BACKWARD = always_recorded("backward")
_backward = Phase()
_watchers: Watchlist[None] = Watchlist()


def watch_backward(undo: contextlib.ExitStack) -> None:
    _watchers.add(undo, torch, None)
    patch(undo, torch.autograd, "backward", _timed_backward)
    if torch.distributed.is_available():
        _ddp.watch_reducers(undo)


def _timed_backward(original: Function) -> Function:
    watchers, prepared, graph_task_id = _watchers.by_id, _ddp.prepared, torch._C._current_graph_task_id

    @functools.wraps(original)
    @never_compiled
    def funcmon_phase(*args: Any, **kwargs: Any) -> Any:
        if tracing() or not watchers:
            return original(*args, **kwargs)
        # Reentrant checkpointing starts a pass within the pass, on the device's own thread.
        if _backward.open or graph_task_id() != -1:
            return _ddp.inner_pass(original, args, kwargs)
        try:
            _backward.open = True
            if prepared:
                tags: dict[str, Any] = {}
                with _BACKWARD.region(tags):
                    return _ddp.outer_pass(tags, original, args, kwargs)
            with _BACKWARD.region(None):
                return original(*args, **kwargs)
        finally:
            _backward.open = False

    return funcmon_phase
