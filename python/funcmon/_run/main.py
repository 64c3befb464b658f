"""Monitors the functions that `-f` names in the main program, which no import hook sees.

`python -m`, and a spawned child's copy of the main module, go through `runpy`. A script and `python -c` do
not, so funcmon runs those itself, and only if they define a function that is wanted. A profiler or debugger
that compiles the program itself is given the monitored code in its place.
"""

from __future__ import annotations

import functools
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import FileFinder, SourceFileLoader
from types import CodeType
from typing import Any

from funcmon import _imports
from funcmon._run.definitions import compile_monitored, may_define
from funcmon._run.patterns import Pattern

# Under `python -m` these are `__main__`, but the user means the program that they run.
_RUNNERS = frozenset(
    {"cProfile", "profile", "pdb", "trace", "torch.distributed.run", "torch.distributed.launch"}
)


def install(patterns: Sequence[Pattern]) -> None:
    _hook_runpy(patterns)
    for runner in "coverage.execfile", "viztracer.main":
        _imports.when_imported(runner, lambda module: _hook_compile(vars(module), patterns))
    program = sys.argv[0] if getattr(sys, "argv", None) else ""
    if program == "-c":
        _hook_command([pattern for pattern in patterns if pattern.covers("__main__")])
    elif os.path.isfile(program):
        _hook_script(program, _for_main(patterns, program))


def _for_main(patterns: Sequence[Pattern], path: str, *names: str) -> list[Pattern]:
    """The main program also goes by the name that it would have if it were imported."""
    names = ("__main__", _module_name(path), *names)
    return [pattern for pattern in patterns if any(map(pattern.covers, names))]


def _module_name(path: str) -> str:
    return os.path.basename(path).removesuffix(".py")


def _compile_file(path: str, patterns: Sequence[Pattern]) -> CodeType | None:
    try:
        with open(path, "rb") as file:
            return compile_monitored(file.read(), path, patterns)
    except (OSError, SyntaxError, ValueError):
        # Python will say what is wrong with it, or it is no source at all.
        return None


def _recompiled(code: CodeType, patterns: Sequence[Pattern]) -> CodeType:
    return (may_define(code, patterns) and _compile_file(code.co_filename, patterns)) or code


def _hook_runpy(patterns: Sequence[Pattern]) -> None:
    original = runpy._run_code  # type: ignore[attr-defined]

    def _run_code(
        code: CodeType, namespace: Any, init: Any = None, name: Any = None, *rest: Any, **more: Any
    ) -> Any:
        module = getattr(rest[0] if rest else None, "name", None)
        path = code.co_filename
        if name in ("__main__", "__mp_main__") and module not in _RUNNERS:
            wanted = _for_main(patterns, path, module or "__main__")
        else:
            wanted = [pattern for pattern in patterns if pattern.covers(module or _module_name(path))]
        if name == "__main__":
            _hook_standard_runner(module, namespace, patterns)
        return original(_recompiled(code, wanted), namespace, init, name, *rest, **more)

    runpy._run_code = _run_code  # type: ignore[attr-defined]


def _hook_standard_runner(module: str | None, namespace: dict[str, Any], patterns: Sequence[Pattern]) -> None:
    if module in ("cProfile", "profile", "trace"):
        _hook_compile(namespace, patterns)
    if module in ("pdb", "trace"):
        _hook_module_details(patterns)
    if module == "pdb":
        _imports.when_imported("bdb", lambda bdb: _hook_debugger(bdb.Bdb, patterns))


def _hook_compile(runner: dict[str, Any], patterns: Sequence[Pattern]) -> None:
    """The first thing that a runner compiles is the program. Only its own globals get this `compile`."""

    def compile_program(source: Any, filename: Any, mode: str, flags: int = 0, *_: Any, **__: Any) -> Any:
        runner.pop("compile", None)
        code = compile(source, filename, mode, flags, dont_inherit=True)
        if not isinstance(code, CodeType) or mode != "exec":
            return code
        wanted = _for_main(patterns, code.co_filename)
        return (may_define(code, wanted) and compile_monitored(source, code.co_filename, wanted)) or code

    runner.setdefault("compile", compile_program)


def _hook_module_details(patterns: Sequence[Pattern]) -> None:
    """`pdb -m` and `trace --module` ask `runpy` for a module's code, and run it themselves."""
    original = runpy._get_module_details  # type: ignore[attr-defined]

    def _get_module_details(*args: Any, **kwargs: Any) -> Any:
        name, spec, code = original(*args, **kwargs)
        if sys._getframe(1).f_globals is not vars(runpy):
            code = _recompiled(code, _for_main(patterns, code.co_filename, name))
        return name, spec, code

    runpy._get_module_details = _get_module_details  # type: ignore[attr-defined]


def _hook_debugger(debugger: Any, patterns: Sequence[Pattern]) -> None:
    """`pdb` runs a script through a statement that compiles it."""
    original = debugger.run

    def run(self: Any, cmd: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(cmd, str) and cmd.startswith("exec(compile("):
            path = getattr(sys.modules["__main__"], "__file__", "")
            cmd = _compile_file(path, _for_main(patterns, path)) or cmd
        return original(self, cmd, *args, **kwargs)

    debugger.run = run


def _hook_script(script: str, patterns: Sequence[Pattern]) -> None:
    """Python asks the path hooks whether a script is an archive, and gives an archive to `runpy` to run."""
    usual_run = runpy._run_module_as_main  # type: ignore[attr-defined]

    def path_hook(path: str) -> Any:
        if os.path.abspath(path) == os.path.abspath(script):
            sys.path_hooks.remove(path_hook)
            code = _compile_file(path, patterns)
            if code is not None:
                runpy._run_module_as_main = functools.partial(run, code)  # type: ignore[attr-defined]
                return FileFinder(path)
        raise ImportError

    def run(code: CodeType, *_: object) -> None:
        runpy._run_module_as_main = usual_run  # type: ignore[attr-defined]
        path = code.co_filename
        sys.path_importer_cache[path] = None
        safe_path = getattr(sys.flags, "safe_path", False)
        sys.path[:1] = [] if safe_path else [os.path.dirname(os.path.realpath(path))]
        namespace = vars(sys.modules["__main__"])
        namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        try:
            exec(code, namespace)
        except BaseException as error:
            error.__traceback__ = error.__traceback__.tb_next  # type: ignore[union-attr]
            raise

    if patterns:
        sys.path_hooks.insert(0, path_hook)


def _hook_command(patterns: Sequence[Pattern]) -> None:
    def audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "cpython.run_command":
            return
        try:
            code = compile_monitored(arguments[0], "<string>", patterns)
        except (SyntaxError, ValueError):
            return
        if code is not None:
            exec(code, vars(sys.modules["__main__"]))
            # Or Python would run the command once more.
            raise SystemExit(0)

    # Lets debuggers and profilers see the program, although it runs inside a hook.
    audit_hook.__cantrace__ = True  # type: ignore[attr-defined]
    # An audit hook stays for good, so it is added only for a command that may need it.
    if patterns and "def " in " ".join(getattr(sys, "orig_argv", ["def "])):
        sys.addaudithook(audit_hook)
