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
from funcmon.torch._modules import in_backward
from funcmon.torch._patches import Function, Tags, patch

# The ids of the reducers that expect a backward pass. Under `no_sync` none does.
_prepared: set[int] = set()


class _Pass:
    """Not a thread's own: reentrant checkpointing starts passes within it on the device's thread."""

    tags: dict[str, Any] | None = None


def watch_reducers(undo: contextlib.ExitStack) -> None:
    def noting(original: Function) -> Function:
        @functools.wraps(original)
        @never_compiled
        def prepare_for_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not tracing():
                _prepared.add(id(self))
            return original(self, *args, **kwargs)

        return prepare_for_backward

    if hasattr(getattr(torch.distributed, "Reducer", None), "prepare_for_backward"):
        patch(undo, torch.distributed.Reducer, "prepare_for_backward", noting)


@never_compiled
def begin_backward(args: object, kwargs: object) -> Tags | None:
    """The tags of a `backward`, which `timing_sync` fills."""
    if not _prepared:
        return None
    _prepared.pop()
    _Pass.tags = {}
    return _Pass.tags


def timing_sync(original: Function) -> Function:
    @functools.wraps(original)
    @never_compiled
    def backward(*args: Any, **kwargs: Any) -> Any:
        if tracing() or _Pass.tags is None:
            return original(*args, **kwargs)
        tags, end = _Pass.tags, _GraphEnd()
        hook = end.hook_root(args[0] if args else kwargs.get("tensors"))
        try:
            return original(*args, **kwargs)
        finally:
            # DDP waits at the end of the pass that makes the last gradient, which may be an inner one.
            if end.at_ns:
                tags["sync_us"] = tags.get("sync_us", 0) + (time.perf_counter_ns() - end.at_ns) // 1000
            if hook is not None:
                hook.remove()
            if not in_backward():
                _Pass.tags = None

    return backward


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
