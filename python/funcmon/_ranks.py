"""The process's rank, and whether it is its own or its parent's."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_LAUNCHER_VARIABLES = ("RANK", "RANK_ID")
_SCHEDULER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")

_inherited: int | None = None


def inherit(rank: int | None) -> None:
    global _inherited
    _inherited = rank


def rank() -> int | None:
    candidates = (
        _first_number(os.environ, _LAUNCHER_VARIABLES),
        _distributed_rank(),
        _inherited,
        _first_number(os.environ, _SCHEDULER_VARIABLES),
    )
    return next((candidate for candidate in candidates if candidate is not None), None)


def has_own_rank() -> bool:
    """Whether a spawned child got a rank after it started, rather than with its environment."""
    now = _first_number(os.environ, _LAUNCHER_VARIABLES)
    changed = now is not None and now != _first_number(_first_environment(), _LAUNCHER_VARIABLES)
    return changed or _distributed_rank() is not None


def _first_number(environment: Mapping[str, str], variables: tuple[str, ...]) -> int | None:
    for variable in variables:
        text = environment.get(variable, "").strip()
        if text.isdecimal() and len(text) < 10:
            return int(text)
    return None


def _distributed_rank() -> int | None:
    try:
        distributed = sys.modules["torch.distributed"]
        return int(distributed.get_rank()) if distributed.is_initialized() else None
    except (KeyError, AttributeError, RuntimeError, ValueError):
        # torch is absent, half imported, built without it, or being torn down.
        return None


def _first_environment() -> Mapping[str, str]:
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return os.environ
    return dict(entry.partition("=")[::2] for entry in entries)
