"""Takes monitored with-blocks out of the source that TorchScript compiles, and leaves their bodies.

So the graph, and a model that is saved from it, is what it would be without funcmon.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Sequence
from typing import Any


def remove_blocks(tree: ast.Module, function: Any, makers: Sequence[object]) -> bool:
    """Changes `tree`, which is the source of `function`. Returns whether it had such a block."""
    if not any(isinstance(node, ast.With) for node in ast.walk(tree)):
        return False
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Load}
    remover = _Remover(_scope(function), used, makers)
    remover.visit(tree)
    return remover.removed


def _scope(function: Any) -> dict[str, object]:
    """The names whose values are known before the function runs."""
    source = inspect.unwrap(function)
    code = getattr(source, "__code__", None)
    if code is None:
        return {}
    scope = {**source.__globals__, **dict.fromkeys(code.co_varnames)}
    for name, cell in zip(code.co_freevars, source.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It has no value yet.
            scope[name] = cell.cell_contents
    if inspect.ismethod(function) and code.co_argcount:
        scope[code.co_varnames[0]] = function.__self__
    return scope


class _Remover(ast.NodeTransformer):
    def __init__(self, scope: dict[str, object], used: set[str], makers: Sequence[object]) -> None:
        self._scope, self._used, self._makers = scope, used, makers
        self.removed = False

    def visit_With(self, node: ast.With) -> ast.With | list[ast.stmt]:
        self.generic_visit(node)
        others = [item for item in node.items if not self._is_removable(item)]
        self.removed |= len(others) < len(node.items)
        node.items = others
        return node if others else node.body

    def _is_removable(self, item: ast.withitem) -> bool:
        block, variable = item.context_expr, item.optional_vars
        if variable is not None and (not isinstance(variable, ast.Name) or variable.id in self._used):
            return False
        maker = self._value(block.func) if isinstance(block, ast.Call) else type(self._value(block))
        return any(maker is each for each in self._makers)

    def _value(self, node: ast.expr) -> object:
        """Runs none of the program's code."""
        if isinstance(node, ast.Attribute):
            return inspect.getattr_static(self._value(node.value), node.attr, None)
        return self._scope.get(node.id) if isinstance(node, ast.Name) else None
