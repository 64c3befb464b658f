"""The calls that belong to no one model: collectives and checkpoint saves."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pathlib
import sys
from types import ModuleType
from typing import Any

import torch

from funcmon import _imports
from funcmon._dynamo import never_compiled
from funcmon.torch._patches import Function, Phase, Tags, Watchlist, always_recorded, patch, timed
from funcmon.torch._sizes import attributes, sizes

_COLLECTIVES = (
    *("all_reduce", "all_gather", "all_gather_into_tensor", "all_gather_single", "all_gather_object"),
    *("reduce", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single"),
    *("all_to_all", "all_to_all_single", "broadcast", "broadcast_object_list"),
    *("gather", "gather_object", "scatter", "scatter_object_list", "send", "recv", "barrier"),
)
# The functions that save a checkpoint, by the module that exports them.
_SAVERS = {
    "torch": ("save",),
    "torch.distributed.checkpoint": ("save", "async_save"),
    # `save_file` calls the second, so it is timed even where it was imported by name before.
    "safetensors.torch": ("save_file", "serialize_file"),
}
# The keywords by which they are told where to save.
_DESTINATIONS = ("f", "filename", "checkpoint_id", "storage_writer")
_OPEN_FILES = (io.BufferedWriter, io.BufferedRandom, io.FileIO)

_collective, _checkpoint = Phase(), Phase()
_watchers: Watchlist[None] = Watchlist()


def watch_library(undo: contextlib.ExitStack) -> None:
    _watchers.add(undo, torch, None)
    if torch.distributed.is_available():
        _watch_collectives(undo)
    for name in _SAVERS:
        undo.callback(_imports.when_imported(name, functools.partial(watch_savers, undo)))


@never_compiled
def _is_wanted(_: object) -> bool:
    return bool(_watchers.by_id)


def _watch_collectives(undo: contextlib.ExitStack) -> None:
    def timed_as(name: str) -> Function:
        return lambda original: timed(
            original, always_recorded(name), _collective, _is_wanted, _describe_collective
        )

    # Dynamo knows each collective by identity, and programs import them by name. So they stay in their
    # places, and the function inside PyTorch's own logging decorator is wrapped instead.
    functions = [getattr(torch.distributed, name, None) for name in _COLLECTIVES]
    for name, function in zip(_COLLECTIVES, functions):
        for cell in _cells_of_decorated(function):
            patch(undo, cell, "cell_contents", timed_as(name))
    if hasattr(torch.distributed, "Work"):
        patch(undo, torch.distributed.Work, "wait", timed_as("collective.wait"))


@never_compiled
def _describe_collective(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tags:
    tags: Tags = {}
    sizes.add_all(tags, [*args, *kwargs.values()])
    return tags


def _cells_of_decorated(function: Any) -> list[Any]:
    """The cell in which the innermost decorator of `function` keeps it."""
    while hasattr(getattr(function, "__wrapped__", None), "__wrapped__"):
        function = function.__wrapped__
    if not hasattr(function, "__wrapped__"):
        return []
    bare = function.__wrapped__
    held = [(cell, cell.cell_contents) for cell in getattr(function, "__closure__", None) or ()]
    return [cell for cell, value in held if bare is value or bare is getattr(value, "__wrapped__", None)]


def watch_savers(undo: contextlib.ExitStack, module: ModuleType) -> None:
    for name in _SAVERS[module.__name__]:
        function = getattr(module, name, None)
        if function is None:
            continue
        home = sys.modules.get(function.__module__)
        patch(undo, module, name, _timed_save)
        if home is not module and hasattr(home, name):
            # Pickle looks for a function in the module that defined it.
            patch(undo, home, name, lambda _: getattr(module, name))  # noqa: B023


def _timed_save(original: Function) -> Function:
    # Pickling a tensor saves its storage with `torch.save`.
    storages = (torch.storage.TypedStorage, torch.UntypedStorage)
    wanted = never_compiled(lambda saved: _is_wanted(saved) and not isinstance(saved, storages))
    return timed(original, always_recorded("checkpoint"), _checkpoint, wanted, _describe_save)


@never_compiled
def _describe_save(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tags | None:
    for destination in (*args[1:2], *map(kwargs.get, _DESTINATIONS)):
        if destination is not None:
            return {"file": _file_name(destination)}
    return None


@never_compiled
def _file_name(destination: Any) -> str:
    # A distributed checkpoint's writer has a `path`.
    path = (
        destination.name
        if type(destination) in _OPEN_FILES
        else attributes(destination).get("path", destination)
    )
    if type(path) in (str, bytes, pathlib.PosixPath, pathlib.PurePosixPath):
        return os.path.basename(os.fsdecode(path).rstrip("/"))
    return type(destination).__name__
