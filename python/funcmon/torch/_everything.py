"""For `funcmon run --torch`: every model, optimizer and loader that the process will make."""

from __future__ import annotations

import contextlib
from types import ModuleType

from funcmon.torch import _backward, _library, _loaders, _modules, _optimizers

_for_ever = contextlib.ExitStack()


def instrument() -> None:
    _modules.watch_every_model(_for_ever)
    _optimizers.watch_every_optimizer(_for_ever)
    _loaders.watch_every_loader(_for_ever)
    _backward.watch_backward(_for_ever)
    _library.watch_library(_for_ever)


def instrument_savers(module: ModuleType) -> None:
    _library.watch_savers(_for_ever, module)
