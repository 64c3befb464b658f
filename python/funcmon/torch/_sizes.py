"""The tag `size`. Native code counts it, and asks here about unusual objects. None of the job's code runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from funcmon import _native
from funcmon._dynamo import never_compiled

# Where a jagged nested tensor and a DTensor keep their data.
_INNER_TENSORS = ("_values", "_local_tensor")

_Tensor: Any = torch.Tensor
_numel = _Tensor.numel
_PLAIN_DISPATCH = getattr(_Tensor, "__torch_dispatch__", None)
# Unlike `issubclass`, it asks no abstract class's hooks.
_is_base_of = type.__subclasscheck__


@never_compiled
def attributes(value: object) -> dict[str, Any]:
    """`vars`, past the class's own `__getattribute__`."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


@never_compiled
def _guarded_numel(tensor: Any) -> object:
    # A subclass with a dispatch of its own may answer `numel` in Python.
    if getattr(type(tensor), "__torch_dispatch__", None) is not _PLAIN_DISPATCH:
        return None
    with torch._C.DisableTorchFunction():
        return _numel(tensor)


@never_compiled
def _contents(value: Any) -> dict[str, Any] | list[Any] | None:
    if _is_base_of(Mapping, type(value)):
        # Its methods are the job's code. A tokenizer's batch, like most mappings, has a dict in an attribute.
        return attributes(value)
    if issubclass(type(value), _Tensor):
        return [*map(attributes(value).get, _INNER_TENSORS)]
    return None


sizes = _native.SizeCounter(
    tensor=_Tensor,
    numel=_numel,
    jit_tracer=getattr(torch._C, "_get_tracing_state", bool),
    has_function_mode=getattr(torch._C, "_is_torch_function_mode_enabled", object),
    contents=_contents,
    guarded_numel=_guarded_numel,
)
