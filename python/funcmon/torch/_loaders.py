"""The phase `data`: the wait for each batch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import dataloader

from funcmon import _native
from funcmon._dynamo import never_compiled, tracing
from funcmon.torch._patches import Function, Phase, Watchlist, always_recorded, patch, timed

_DATA = always_recorded("data")
# Starting an epoch's workers takes much longer than a batch does, and is no stall.
_START = _native.Probe("data.start")
_data = Phase()

# A DataLoader stands here as its sampler, which is what it shares with its iterators.
_watched: Watchlist[None] = Watchlist()


def watch_loader(undo: contextlib.ExitStack, loader: Any) -> None:
    _watched.add(undo, _identity(loader), None)
    try:
        if hasattr(loader, "_index_sampler"):
            _patch_data_loaders(undo)
        elif hasattr(loader, "__next__"):
            patch(undo, type(loader), "__next__", _timed_next)
        else:
            patch(undo, type(loader), "__iter__", _timed_iter)
    except (TypeError, AttributeError):
        _native.warn(
            f"the phase data is not recorded: a {type(loader).__name__} cannot be timed from outside; "
            "give a DataLoader, or fetch each batch in funcmon.region('data')"
        )


def watch_every_loader(undo: contextlib.ExitStack) -> None:
    _watched.everything = True
    _patch_data_loaders(undo)


def _patch_data_loaders(undo: contextlib.ExitStack) -> None:
    patch(undo, dataloader._BaseDataLoaderIter, "__next__", _timed_next)
    patch(
        undo, dataloader.DataLoader, "__iter__", lambda original: timed(original, _START, _data, _is_watched)
    )


@never_compiled
def _identity(loader: Any) -> object:
    return getattr(loader, "_index_sampler", loader)


@never_compiled
def _is_watched(loader: Any) -> bool:
    return _watched.includes(_identity(loader))


def _timed_next(original: Function) -> Function:
    @functools.wraps(original)
    @never_compiled
    def __next__(self: Any) -> Any:
        if tracing() or not _is_watched(self):
            return original(self)
        return _fetch(original, self)

    return __next__


def _timed_iter(original: Function) -> Function:
    @functools.wraps(original)
    @never_compiled
    def __iter__(self: Any) -> Any:
        if tracing() or not _is_watched(self):
            return original(self)
        return _TimedIterator(original(self))

    return __iter__


class _TimedIterator:
    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator

    def __iter__(self) -> _TimedIterator:
        return self

    @never_compiled
    def __next__(self) -> Any:
        return next(self._iterator) if tracing() else _fetch(next, self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)


@never_compiled
def _fetch(advance: Callable[[Any], Any], iterator: Any) -> Any:
    if _data.open:
        return advance(iterator)
    region = _DATA.region().__enter__()
    try:
        _data.open = True
        batch = advance(iterator)
    except StopIteration:
        # The end of an epoch is no batch. A region that is dropped while it is open is forgotten.
        del region
        raise
    except BaseException as error:
        region.__exit__(type(error), error, None)
        raise
    finally:
        _data.open = False
    region.__exit__(None, None, None)
    return batch
