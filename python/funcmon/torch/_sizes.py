"""The tag `size`: the number of elements in a call's tensors. It runs none of the job's code."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

import torch

from funcmon._dynamo import never_compiled
from funcmon.torch._patches import Tags

_MAX_ITEMS_PER_CONTAINER = 32
# The search goes level by level, so this bounds its depth too.
_MAX_ITEMS = 96
# Where a jagged nested tensor and a DTensor keep their data.
_INNER_TENSORS = ("_values", "_local_tensor")

_Tensor: Any = torch.Tensor
_numel = _Tensor.numel
_jit_tracer = getattr(torch._C, "_get_tracing_state", bool)
_PLAIN_DISPATCH = getattr(_Tensor, "__torch_dispatch__", None)
# Unlike `issubclass`, it asks no abstract class's hooks.
_is_base_of = type.__subclasscheck__


@never_compiled
def add_size(tags: Tags, values: list[Any]) -> Tags:
    """Leaves the tag out if `values` hold no element. It appends to that list."""
    # `torch.jit.trace` would record `numel` in its graph.
    if _jit_tracer():
        return tags
    size = 0
    try:
        with torch._C.DisableTorchFunction():
            for value in values:
                kind = type(value)
                if kind is _Tensor or (issubclass(kind, _Tensor) and _has_plain_sizes(kind)):
                    count = _numel(value)
                    # Comparing a symbolic size would add a guard.
                    if type(count) is int:
                        size += count
                elif value is not None and kind is not str and len(values) < _MAX_ITEMS:
                    values += islice(_items(value, kind), _MAX_ITEMS_PER_CONTAINER)
    except Exception:
        return tags
    if size:
        tags["size"] = size
    return tags


@never_compiled
def attributes(value: object) -> dict[str, Any]:
    """`vars`, past the class's own `__getattribute__`."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


@never_compiled
def _has_plain_sizes(kind: type) -> bool:
    """A subclass with a dispatch of its own may answer `numel` in Python."""
    return getattr(kind, "__torch_dispatch__", None) is _PLAIN_DISPATCH


@never_compiled
def _items(value: Any, kind: type) -> Any:
    if issubclass(kind, dict):
        return dict.values(value)
    if issubclass(kind, list):
        return list.__iter__(value)
    if issubclass(kind, tuple):
        return tuple.__iter__(value)
    if _is_base_of(Mapping, kind):
        # Its methods are the job's code. A tokenizer's batch, like most mappings, has a dict in an attribute.
        return attributes(value).values()
    if issubclass(kind, _Tensor):
        return map(attributes(value).get, _INNER_TENSORS)
    return ()
