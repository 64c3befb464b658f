"""The tags that tell one model, optimizer or loader from another. Nothing here keeps an object alive."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from funcmon._dynamo import never_compiled
from funcmon.torch._patches import Tags, Watchlist
from funcmon.torch._sizes import attributes

# All later objects share this number, or a job that makes one in every step would have nothing to compare.
_LAST_NUMBER = 17


class Instances:
    """Numbers the objects of each class, in the order in which they are first seen."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._counts: Counter[str] = Counter()
        self._tags: Watchlist[Tags] = Watchlist()
        self.by_id = self._tags.by_id

    @never_compiled
    def tags(self, target: object) -> Tags:
        """Every call shares the result, so it must not be changed."""
        tags = self.by_id.get(id(target))
        if tags is None:
            name = type(target).__name__
            number = self._counts[name] = min(self._counts.get(name, 0) + 1, _LAST_NUMBER)
            tags = {self._key: name} if number == 1 else {self._key: name, "instance": number}
            self._tags.add(None, target, tags)
        return tags


class _Loader(NamedTuple):
    settings: tuple[object, ...]
    dataset_id: int
    # None for a dataset that takes no weak reference, such as a list.
    dataset: Callable[[], object] | None


_loaders: list[_Loader] = []


@never_compiled
def loader_tags(dataset: object, index_sampler: object = None, workers: int = 0) -> Tags:
    """A loader is known by its dataset and settings, since many jobs build theirs anew for each epoch."""
    batching = attributes(index_sampler)
    batch_size = batching.get("batch_size")
    classes = type(dataset), type(index_sampler), type(batching.get("sampler"))
    settings: list[object] = [workers, batch_size if type(batch_size) is int else None]
    for cls in classes:
        settings.append(cls.__name__)
    try:
        reference = weakref.ref(dataset)
    except TypeError:
        reference = None
    number = _number_of(_Loader(tuple(settings), id(dataset), reference))
    return {"loader": number, "workers": workers} if workers else {"loader": number}


@never_compiled
def _number_of(loader: _Loader) -> int:
    place = len(_loaders)
    for index, known in enumerate(_loaders):
        if known.settings == loader.settings:
            # Some jobs build the dataset anew too. The new one takes the place of one that is gone.
            if known.dataset is not None and known.dataset() is None:
                place = min(place, index)
            elif known.dataset_id == loader.dataset_id:
                return index + 1
    if place + 1 < _LAST_NUMBER:
        _loaders[place : place + 1] = [loader]
    return place + 1
