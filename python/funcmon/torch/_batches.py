"""The calls that give a batch: what `data` and `data.fetch` share, and the samples' indices."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from funcmon._dynamo import never_compiled
from funcmon._native import PhaseProbe
from funcmon.torch._patches import Tags
from funcmon.torch._sizes import sizes

_MAX_INDICES = 64


@never_compiled
def timed_batch(probe: PhaseProbe, tags: Tags, make: Callable[..., Any], *args: Any) -> Any:
    region = probe.region(tags).__enter__()
    try:
        batch = make(*args)
        # A region reads its tags when it ends.
        sizes.add(tags, batch)
    except StopIteration:
        # The end of an epoch is no batch. A region that is dropped while it is open is forgotten.
        del region
        raise
    except BaseException as error:
        region.__exit__(type(error), error, None)
        raise
    region.__exit__(None, None, None)
    return batch


@never_compiled
def add_indices(tags: Tags, indices: Any) -> None:
    """Such as `0-3,17,…`. Keys that are not plain integers give no tag."""
    numpy: Any = sys.modules.get("numpy")
    if type(indices) is getattr(numpy, "ndarray", None) and indices.ndim == 1:
        indices = indices[: _MAX_INDICES + 1].tolist()
    elif type(indices) is not list and type(indices) is not range:
        indices = [indices]
    runs: list[list[int]] = []
    for index in indices[:_MAX_INDICES]:
        if type(index) is not int:
            if not issubclass(type(index), getattr(numpy, "integer", ())):
                return
            index = numpy.generic.item(index)
        if runs and index == runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    if texts:
        tags["indices"] = ",".join([*texts, "…"] if len(indices) > _MAX_INDICES else texts)
