"""The phase `forward`, and the modules below it."""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any

import torch

from funcmon import _native
from funcmon._dynamo import never_compiled, tracing
from funcmon._native import Probe
from funcmon.torch._identities import Instances
from funcmon.torch._patches import Function, Phase, Tags, Watchlist, always_recorded, patch
from funcmon.torch._sizes import add_size
from funcmon.torch._tree import descendants, layers

_FORWARD = always_recorded("forward")
_forward = Phase()
_NOTHING = contextlib.nullcontext()
_CHOICES = ("_compiled_call_impl", "_call_impl")


class _Model:
    """The program's own module, inside any that only wrap it."""

    @never_compiled
    def __init__(self, module: Any) -> None:
        self._module = weakref.ref(module)
        self._identity = _instances.tags(module)

    @never_compiled
    def tags(self, arguments: list[Any]) -> Tags:
        tags = self._identity.copy()
        if not (torch.is_grad_enabled() and getattr(self._module(), "training", True)):
            tags["mode"] = "eval"
        return add_size(tags, arguments)


_instances = Instances("model")
# The modules whose call is the phase; None for those that were found to be no model.
_models: Watchlist[_Model | None] = Watchlist()
_submodules: Watchlist[Probe] = Watchlist()


def watch_model(undo: contextlib.ExitStack, model: Any, depth: int) -> None:
    patch(undo, torch.nn.Module, "__call__", _timed_call)
    _add_model(undo, model, depth)


def watch_every_model(undo: contextlib.ExitStack) -> None:
    patch(undo, torch.nn.Module, "__call__", _timed_call)
    _models.everything = True


def watch_module(module: Any, probe: Probe) -> None:
    """For `funcmon.monitor(module)`, which must give back a real module."""
    patch(contextlib.ExitStack(), torch.nn.Module, "__call__", _timed_call)
    _submodules.add(None, module, probe)


def _timed_call(original: Function) -> Function:
    probes = _submodules.by_id
    # PyTorch's own only chooses between these two. Choosing here instead spares most modules a call.
    only_chooses = getattr(getattr(original, "__code__", None), "co_names", ()) == _CHOICES

    @functools.wraps(original)
    @never_compiled
    def funcmon_module_call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if tracing():
            return original(self, *args, **kwargs)
        probe = probes.get(id(self))
        model = None if _forward.open else _model_of(self)
        # What activation checkpointing computes again is part of `backward`.
        if (probe is None and model is None) or in_backward():
            if only_chooses and self._compiled_call_impl is None:
                return self._call_impl(*args, **kwargs)
            return original(self, *args, **kwargs)
        if model is None:
            with probe.region():  # type: ignore[union-attr]
                return original(self, *args, **kwargs)
        tags = model.tags([*args, *kwargs.values()])
        try:
            _forward.open = True
            with _FORWARD.region(tags), _NOTHING if probe is None else probe.region():
                return original(self, *args, **kwargs)
        finally:
            _forward.open = False

    return funcmon_module_call


@never_compiled
def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


@never_compiled
def _model_of(module: Any) -> _Model | None:
    known = _models.by_id
    if id(module) in known:
        return known[id(module)]
    try:
        # DataParallel makes its replicas anew for each call, and runs them on threads of its own.
        if _models.everything and not in_backward() and "_is_replica" not in vars(module):
            # Losses, metrics and transforms are modules too, but have no parameters.
            if next(torch.nn.Module.parameters(module), None) is None:
                _models.add(None, module, None)
            else:
                _add_model(None, module, depth=1)
        # A compiled model may run without its own `__call__`.
        return known.get(id(layers(module)[-1]))
    except Exception as error:
        _native.warn(f"a {type(module).__name__} is not timed: {error!r}")
        return None


@never_compiled
def _add_model(undo: contextlib.ExitStack | None, model: Any, depth: int) -> None:
    own = layers(model)[-1]
    for layer in layers(model):
        _models.add(undo, layer, _Model(own))
    for path, module in descendants(model, depth, type(own).__name__):
        if undo is not None or id(module) not in _submodules.by_id:
            _submodules.add(undo, module, Probe(path))
