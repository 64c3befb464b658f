"""The tag `sync_us`: how long `backward` waited for DistributedDataParallel's all-reduce.

DDP waits in a callback that autograd runs after the whole graph, and autograd runs such callbacks in the
order of their queueing. So a hook on the graph's root queues one first, which notes the time.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from typing import Any

import torch

from funcmon._dynamo import never_compiled, tracing
from funcmon.torch._patches import Function, patch

# The ids of the reducers that expect a backward pass. Under `no_sync` none does.
prepared: set[int] = set()


class _CurrentPass:
    """Not a thread's own: reentrant checkpointing starts passes within it on the device's thread."""

    tags: dict[str, Any] | None = None


# Setting a class's own attribute would clear the interpreter's caches for that class in every step.
_current = _CurrentPass()


def watch_reducers(undo: contextlib.ExitStack) -> None:
    def noting(original: Function) -> Function:
        @functools.wraps(original)
        @never_compiled
        def prepare_for_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not tracing():
                prepared.add(id(self))
            return original(self, *args, **kwargs)

        return prepare_for_backward

    if hasattr(getattr(torch.distributed, "Reducer", None), "prepare_for_backward"):
        patch(undo, torch.distributed.Reducer, "prepare_for_backward", noting)


@never_compiled
def outer_pass(tags: dict[str, Any], backward: Function, args: Any, kwargs: Any) -> Any:
    """Runs a pass that a reducer expects, and fills its tags."""
    # Another thread's pass may have taken the last one.
    try:  # noqa: SIM105
        prepared.pop()
    except KeyError:
        pass
    try:
        _current.tags = tags
        return inner_pass(backward, args, kwargs)
    finally:
        _current.tags = None


@never_compiled
def inner_pass(backward: Function, args: Any, kwargs: Any) -> Any:
    tags = _current.tags
    if tags is None:
        return backward(*args, **kwargs)
    end = _GraphEnd()
    hook = end.hook_root(args[0] if args else kwargs.get("tensors"))
    try:
        return backward(*args, **kwargs)
    finally:
        # DDP waits at the end of the pass that makes the last gradient, which may be an inner one.
        if end.at_ns:
            tags["sync_us"] = tags.get("sync_us", 0) + (time.perf_counter_ns() - end.at_ns) // 1000
        if hook is not None:
            hook.remove()


class _GraphEnd:
    at_ns = 0

    @never_compiled
    def hook_root(self, roots: Any) -> Any:
        """On the root's node, so that the tensor's own hooks stay as they are."""
        # Compiled autograd would trace the hook into its graph.
        if getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False):
            return None
        root = roots[0] if type(roots) in (list, tuple) and roots else roots
        if not issubclass(type(root), torch.Tensor):
            return None
        try:
            with torch._C.DisableTorchFunction():
                return root.grad_fn.register_prehook(self._queue)
        except Exception:
            return None

    @never_compiled
    def _queue(self, gradients: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._note)

    @never_compiled
    def _note(self) -> None:
        self.at_ns = time.perf_counter_ns()
