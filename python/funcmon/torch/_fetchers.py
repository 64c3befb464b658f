"""Inside a DataLoader: `data.fetch`, which is a worker's making of one batch."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import threading
import time
from typing import Any

from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch

from funcmon._dynamo import never_compiled, tracing
from funcmon.torch._batches import add_indices, timed_batch
from funcmon.torch._patches import Function, Phase, Tags, always_recorded, patch

_FETCH = always_recorded("data.fetch")
_fetch = Phase()
# With no workers, writing out the indices would delay the step, so only a slow batch gets them.
_SLOW_BATCH_S = 0.02
_LOADER_KEY = "funcmon.loader"


class _DataCall(threading.local):
    tags: Tags | None = None


# The call of `data` that this thread is in.
data_call = _DataCall()


def watch_fetchers(undo: contextlib.ExitStack) -> None:
    patch(undo, fetch._MapDatasetFetcher, "fetch", functools.partial(_timed_fetch, has_indices=True))
    patch(undo, fetch._IterableDatasetFetcher, "fetch", functools.partial(_timed_fetch, has_indices=False))


@never_compiled
def tell_new_workers(loader: object) -> None:
    """The number of the loader whose workers start from now on, or None."""
    if loader is None:
        _inherited().pop(_LOADER_KEY, None)
    else:
        _inherited()[_LOADER_KEY] = loader


@never_compiled
def in_worker() -> bool:
    return get_worker_info() is not None


@never_compiled
def _inherited() -> dict[str, object]:
    """What `multiprocessing` copies to each child, whatever the start method."""
    return getattr(multiprocessing.current_process(), "_config", {})


def _timed_fetch(original: Function, has_indices: bool) -> Function:
    @functools.wraps(original)
    @never_compiled
    def fetch(self: Any, possibly_batched_index: Any) -> Any:
        indices = possibly_batched_index
        if tracing() or _fetch.open:
            return original(self, indices)
        loader = _inherited().get(_LOADER_KEY) if in_worker() else None
        tags: Tags | None = data_call.tags if loader is None else {"loader": loader}
        if tags is None:
            return original(self, indices)
        try:
            _fetch.open = True
            if loader is not None:
                if has_indices:
                    add_indices(tags, indices)
                return timed_batch(_FETCH, tags, original, self, indices)
            start = time.perf_counter()
            batch = original(self, indices)
            if has_indices and time.perf_counter() - start > _SLOW_BATCH_S:
                add_indices(tags, indices)
            return batch
        finally:
            _fetch.open = False

    return fetch
