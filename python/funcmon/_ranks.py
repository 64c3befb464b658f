"""The process's rank, and whether it is its own or its parent's."""

from __future__ import annotations

import os
import sys

from funcmon import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_LAUNCHER_VARIABLES = ("RANK", "RANK_ID")
_SCHEDULER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")

_inherited: int | None = None
_distributed: int | None = None
# Read once: a scheduler sets its variable before the process starts, and the rank is asked for often.
_scheduled: list[int | None] = []
_at_fork: tuple[int | None, int | None] | None = None


def inherit(rank: int | None) -> None:
    global _inherited
    _inherited = rank


def note_fork() -> None:
    global _at_fork
    _at_fork = _chosen_ranks()
    _scheduled.clear()


def rank() -> int | None:
    if not _scheduled:
        _scheduled.append(_first_number(os.environ, _SCHEDULER_VARIABLES))
    _native.set_rank_signs(_signs())
    for candidate in *_chosen_ranks(), _inherited:
        if candidate is not None:
            return candidate
    return _scheduled[0]


def _signs() -> list[tuple[dict[Any, Any], str | bytes]]:
    """The places that get a value when the process gets a rank. None of them, if one is not known."""
    variables = getattr(os.environ, "_data", None)
    if type(variables) is not dict:
        return []
    signs: list[tuple[dict[Any, Any], str | bytes]] = [
        (variables, name.encode()) for name in _LAUNCHER_VARIABLES
    ]
    # The host also joins `multiprocessing` when it is asked for the rank.
    awaited = [name for name in ("torch.distributed", "multiprocessing.process") if name not in sys.modules]
    signs += [(sys.modules, name) for name in awaited]
    if "torch.distributed" in awaited:
        return signs
    # Older versions of torch keep the default group in a global.
    groups = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "__dict__", {})
    for place in getattr(groups.get("_world"), "__dict__", {}), groups:
        if "_default_pg" in place:
            return [*signs, (place, "_default_pg")]
    return []


def has_own_rank() -> bool:
    """Whether a child has set `RANK` or joined a process group since it started."""
    at_start = _at_fork or (_first_number(_first_environment(), _LAUNCHER_VARIABLES), None)
    return any(now not in (None, before) for now, before in zip(_chosen_ranks(), at_start))


def _chosen_ranks() -> tuple[int | None, int | None]:
    return _first_number(os.environ, _LAUNCHER_VARIABLES), _distributed_rank()


def _first_number(environment: Mapping[str, str], variables: tuple[str, ...]) -> int | None:
    for variable in variables:
        text = environment.get(variable, "").strip()
        if text.isdecimal() and len(text) < 10:
            return int(text)
    return None


def _distributed_rank() -> int | None:
    """It outlasts the process group."""
    global _distributed
    try:
        distributed = sys.modules["torch.distributed"]
        if distributed.is_initialized():
            _distributed = int(distributed.get_rank())
    except (KeyError, AttributeError, RuntimeError, ValueError):
        # torch is absent, half imported, built without it, or being torn down.
        pass
    return _distributed


def _first_environment() -> Mapping[str, str]:
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return os.environ
    return dict(entry.partition("=")[::2] for entry in entries)
