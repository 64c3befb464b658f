"""Compilers that read a function's bytecode, source or closure. Dynamo has `pytorch/test_compile.py`."""

import sys

import pytest

KERNELS = """
    import numba
    from numba.extending import register_jitable

    @register_jitable
    def helper(x): return x + 10
    def elsewhere(x): return x + 20
    def inlined(x): return x + 30
    inlined = numba.njit(inline="always")(inlined)
"""

NUMBA = """
    import functools, math, numba, numpy, kernels
    from numba.experimental import jitclass
    from numba.extending import overload, register_jitable

    def plain(x, y=1): return x + y
    assert numba.njit(plain)(1) == 2 and plain(1) == 2

    fast = numba.njit(fastmath=True)
    @fast
    def aliased(n): return 1 if n < 2 else n * aliased(n - 1)
    assert aliased(4) == 24

    def double(x): return 2 * x
    assert numba.vectorize(["f8(f8)"])(double)(numpy.ones(2)).sum() == 4
    assert numba.cfunc("f8(f8)")(double).ctypes(2) == 4

    def late_helper(x): return x + 100
    register_jitable(late_helper)
    def overloaded(x): raise NotImplementedError
    @overload(overloaded)
    def implementation(x): return lambda x: x + 1000
    elsewhere = numba.njit(kernels.elsewhere)
    @numba.njit
    def caller(x):
        return kernels.helper(x) + kernels.inlined(x) + elsewhere(x) + late_helper(x) + overloaded(x)
    assert caller(0) == 1160

    @jitclass([("x", numba.int64)])
    class Box:
        def __init__(self, x): self.x = x
        def root(self): return math.sqrt(self.x)
    assert Box(9).root() == 3

    def negated(function):
        inner = numba.njit(function)
        return functools.wraps(function)(lambda x: -inner(x))
    assert numba.njit(negated(double))(1) == -2
"""


def counted(job):
    names = [record.name for record in job.records()]
    return {name: names.count(name) for name in names}


def launch(job, source, *patterns, **variables):
    flags = [word for pattern in patterns for word in ("-f", pattern)]
    return job.funcmon("run", *flags, sys.executable, job.write(source), FUNCMON_THRESHOLD_MS=0, **variables)


def test_numba_compiles_what_a_pattern_matched(job):
    job.write(KERNELS, "kernels.py")
    result = launch(job, NUMBA, "__main__:*", "kernels:*", "math:sqrt")
    assert result.stderr.count("is compiled by numba") == 1
    assert counted(job)["plain"] == 1 and not {"aliased", "caller", "double"} & set(counted(job))


def test_a_match_that_is_a_compilers_object_is_said_to_be_untimed(job):
    result = launch(job, "import numba\n@numba.njit\ndef kernel(): pass", "__main__:kernel")
    assert "kernel is not monitored" in result.stderr and "numba" in result.stderr


@pytest.mark.parametrize("enabled", [0, 1])
def test_numba_compiles_and_caches_decorated_functions(job, enabled):
    # One of the two runs imports numba first.
    source = f"""
        import {"funcmon, numba" if enabled else "numba, funcmon"}

        @numba.njit(cache=True)
        @funcmon.monitor
        def inside(x): return x + 1

        @funcmon.monitor(threshold_ms=0)
        @numba.njit(cache=True)
        def outside(x): return x + 2

        @numba.njit
        def both(x): return inside(x) + outside(x)

        print(inside(0), outside(0), both(0), len(inside.stats.cache_hits))
    """
    # The cache must not depend on whether the run that filled it was monitored.
    script = job.write(source)
    first = job.execute(sys.executable, script, ENABLE_FUNCTION_MONITOR=enabled)
    second = job.execute(sys.executable, script, ENABLE_FUNCTION_MONITOR=1 - enabled)
    assert (first.stdout, second.stdout) == ("1 2 3 0\n", "1 2 3 1\n")
    on, off = (first, second) if enabled else (second, first)
    assert "inside is compiled by numba" in on.stderr and not off.stderr
    assert counted(job) == {"outside": 1}


TORCHSCRIPT = """
    import torch
    from torch.jit._script import script  # Newer versions have it only here.
    import funcmon
    from function_monitor import FunctionMonitorContext as Context, function_monitor

    SHARED = funcmon.region("shared")

    def scale_by(operation):
        @funcmon.monitor
        def scale(x: torch.Tensor): return operation(x, 2)
        return scale
    scale = scale_by(torch.mul)

    @function_monitor()
    def shift(x, by: int = 1):
        with Context("shift", threshold_ms=0) as unused, SHARED:
            return x + by

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.timer, self.context = funcmon.region("timer"), Context("context")

        @funcmon.monitor
        def forward(self, x):
            with funcmon.region("block", 0, tags={"x": x, 1: None}), torch.no_grad():
                with self.timer, self.context:
                    x = self.pool(scale(x))
            return shift(x)

        def pool(self, x):
            return torch.nn.functional.max_pool1d(torch.matmul(x, x), 1)

    x = torch.ones(1, 1, requires_grad=True)
    scripted = script(Block())
    assert scripted(x).item() == 5 and not scripted(x).requires_grad
    assert script(scale_by(torch.add))(x).item() == 3
    assert str(scripted.inlined_graph).count("prim::Enter") == 1
    assert Block()(x).item() == 5

    def uses_the_block(x):
        with funcmon.region("block") as block:
            return block
    try:
        script(uses_the_block)
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.parametrize("way", ["off", "on", "patterns"])
def test_torchscript_compiles_blocks_and_monitored_functions(job, way):
    if sys.version_info >= (3, 14):
        pytest.skip("TorchScript does not support this Python")
    if way == "patterns":
        result = launch(job, TORCHSCRIPT, "__main__:*", "torch:matmul", "torch.nn.functional:*")
    else:
        result = job.run(TORCHSCRIPT, ENABLE_FUNCTION_MONITOR=way)
    assert "in one statement" in result.stdout
    assert result.stderr.count("is compiled by TorchScript") == (way != "off")
    assert len(job.records("block")) == (way != "off")


def test_fx_gets_the_function_itself(job):
    source = """
        import torch

        class Model(torch.nn.Module):
            def forward(self, x, *more, scale=2, **options):
                return (x + more[0] + options["bias"]) * scale
        print(torch.fx.symbolic_trace(Model()).code)
    """
    result = launch(job, source, "__main__:Model.*")
    assert "*more" in result.stdout and "forward is compiled by torch.fx" in result.stderr


def test_triton_gets_the_function_itself(job):
    pytest.importorskip("triton", minversion="3.5")  # An older one does not see a kernel's closure.
    source = """
        import triton, triton.language as tl
        from triton.backends.compiler import GPUTarget
        import funcmon

        def storing(value):
            @funcmon.monitor
            def kernel(out): tl.store(out, value)
            return kernel
        one, two = (triton.jit(storing(tl.constexpr(value))) for value in (1, 2))
        assert one.cache_key != two.cache_key
        signature = triton.compiler.ASTSource(two, {"out": "*i32"})
        assert "arith.constant 2" in triton.compile(signature, GPUTarget("cuda", 80, 32)).asm["ttir"]
    """
    assert "kernel is compiled by triton" in job.run(source, TRITON_CACHE_DIR=job.folder / "cache").stderr
