"""Anything can be decorated, and behaves as before."""

import pytest


def calls(job):
    return {name: row["calls"] for log in job.logs() for name, row in log.totals.items() if row["calls"]}


def test_every_form_of_the_decorator(job):
    job.run(
        """
        import time, funcmon

        @funcmon.monitor
        def bare(): time.sleep(0.002)
        @funcmon.monitor()
        def empty(): time.sleep(0.002)
        @funcmon.monitor("by position")
        def a(): time.sleep(0.002)
        @funcmon.monitor(name="by keyword", threshold_ms=0)
        def b(): pass
        @funcmon.monitor(threshold_ms=60_000)
        def short(): pass
        direct = funcmon.monitor(lambda: None, name="direct", threshold_ms=0)
        for function in bare, empty, a, b, short, direct:
            function()

        for wrong, kind in [(dict(threshold_ms=-1), ValueError), (dict(threshold_ms="soon"), ValueError)]:
            try:
                funcmon.monitor(**wrong)(a)
            except kind as error:
                assert "milliseconds" in str(error)
            else:
                raise AssertionError(wrong)
        """
    )
    assert [record.name for record in job.records()] == [
        "bare",
        "empty",
        "by position",
        "by keyword",
        "direct",
    ]
    assert calls(job)["short"] == 1


def test_parameters_defaults_and_inspects_answers_are_unchanged(job):
    job.run(
        """
        import functools, inspect, itertools, funcmon

        MARK = object()
        shapes = itertools.product(
            ["", "a, /", "a, b=MARK, /"], ["", "fn=MARK", "token=1, result=MARK"],
            ["", "*rest", "*, enter", "*args, error=MARK, leave"], ["", "**kwargs"],
        )
        arguments = [((), {}), ((1,), {}), ((1, 2, 3, 4, 5), {}), ((1,), dict(enter=2)), ((1,), dict(a=3)),
                     ((1, 2), dict(leave=1, other=2)), ((), dict(fn=2, enter=1)), ((1,), dict(result=0))]

        def outcome(function, args, kwargs):
            try:
                return function(*args, **kwargs)
            except TypeError as error:
                return str(error).partition("()")[2]

        for shape in shapes:
            exec(f"def f({', '.join(filter(None, shape))}) -> dict:\\n 'Doc.'\\n return dict(locals())")
            g = funcmon.monitor(f)
            assert inspect.signature(g) == inspect.signature(f) == inspect.signature(g, follow_wrapped=False)
            assert inspect.getfullargspec(g) == inspect.getfullargspec(f)
            assert (g.__name__, g.__qualname__, g.__doc__, g.__module__) == ("f", "f", "Doc.", "__main__")
            for args, kwargs in arguments:
                assert outcome(g, args, kwargs) == outcome(f, args, kwargs), (shape, args, kwargs)

        @funcmon.monitor
        def clash(_funcmon_token, *, _funcmon_target=2, BaseException=3):
            return _funcmon_token, _funcmon_target
        assert clash(1) == (1, 2)

        @funcmon.monitor
        def changed(a=1, *, b=2):
            return a, b
        assert changed() == (1, 2)
        changed.__defaults__ = (3,)
        assert changed() == (3, 2)
        changed.__kwdefaults__["b"] = 4
        assert changed() == (3, 4)
        changed.__kwdefaults__ = {"b": 5}
        assert changed() == (3, 5)

        def one(x): pass
        @funcmon.monitor
        @functools.wraps(one)
        def liar(x, y, z=3):
            return x + y + z
        assert liar(1, 2) == 6 and inspect.signature(liar) == inspect.signature(one)
        assert inspect.getsource(changed).startswith("@funcmon.monitor")
        assert inspect.getfile(changed) == __file__
        """
    )


def test_descriptors_classes_and_objects(job):
    job.run(
        """
        import abc, collections, dataclasses, functools, inspect, pickle, funcmon
        from funcmon import monitor

        class A(abc.ABC):
            @monitor
            def method(self, x): return self, x
            @monitor
            @classmethod
            def class_above(cls, x): return cls, x
            @classmethod
            @monitor
            def class_below(cls, x): return cls, x
            @monitor
            @staticmethod
            def static_above(x): return x
            @staticmethod
            @monitor
            def static_below(x): return x
            @monitor
            @property
            def size(self):
                "The size."
                return self._size
            @monitor
            @size.setter
            def size(self, size): self._size = size
            @monitor
            @functools.cached_property
            def once(self): return object()
            @monitor
            @functools.lru_cache
            def cached(self, x): return object()
            part = monitor(functools.partialmethod(method.__wrapped__, 7), name="part")
            @monitor
            @abc.abstractmethod
            def missing(self): pass

        class B(A):
            def missing(self): pass

        b = B()
        assert A.__abstractmethods__ == {"missing"}
        assert b.method(1) == (b, 1) and b.part() == (b, 7)
        assert b.class_above(1) == B.class_below(1) == (B, 1) and b.static_above(2) == B.static_below(2) == 2
        b.size = 4
        assert b.size == 4 and A.size.__doc__ == "The size." and b.once is b.once
        assert b.cached(1) is b.cached(1) and A.cached.cache_info().hits == 1

        @monitor
        class Plain:
            def __init__(self, x): self.x = x
        @monitor
        class Heir(Plain.__base__): pass
        @monitor
        @dataclasses.dataclass
        class Point:
            x: int
        @monitor
        class Pair(collections.namedtuple("Base", "a b")): pass
        assert isinstance(Plain(1), Plain) and pickle.loads(pickle.dumps(Point(2))) == Point(2)
        assert Pair(1, b=2).b == 2 and type(Heir()) is Heir
        assert [str(inspect.signature(cls)) for cls in (Plain, Heir, Pair)] == ["(x)", "()", "(a, b)"]

        class Adder:
            "Adds."
            def __init__(self): self.total = 0
            def __call__(self, x, y=1):
                self.total += x
                return x + y
            def __len__(self): return self.total
        adder = Adder()
        watched = monitor(adder)
        assert watched(2) == 3 and len(watched) == 2 and isinstance(watched, Adder)
        assert watched.__doc__ == "Adds."
        watched.total = 9
        assert adder.total == 9 and str(inspect.signature(watched)) == "(x, y=1)"

        def power(base, exponent): return base**exponent
        square = monitor(functools.partial(power, exponent=2))
        assert square(3) == 9 and square.func is power and isinstance(square, functools.partial)
        assert str(inspect.signature(square)) == "(base, *, exponent=2)"
        assert monitor(divmod)(7, 2) == (3, 1) and monitor(b.missing)() is None and monitor(int)("3") == 3

        @dataclasses.dataclass
        @monitor
        class Late:
            x: int
        assert Late(1).x == 1 and "above @dataclass" in str(funcmon.status()["notes"])
        """
    )
    once = "method class_above class_below static_above static_below size size.setter once"
    expected = {f"A.{name}": 1 for name in once.split()} | {"A.cached": 2, "Point": 2}
    expected |= dict.fromkeys(
        ["part", "Plain", "Heir", "Pair", "Adder", "power", "divmod", "B.missing", "int"], 1
    )
    assert calls(job) == expected


def test_an_exception_passes_through_and_later_nesting_is_right(job):
    job.run(
        """
        import traceback, funcmon
        error = KeyError("k")

        @funcmon.monitor
        def fails():
            raise error

        with funcmon.region("outer"):
            try:
                fails()
            except KeyError as caught:
                assert caught is error and caught.__context__ is None
                lines = [frame.line for frame in traceback.extract_tb(caught.__traceback__)]
                assert [line for line in lines if line != "@funcmon.monitor"] == ["fails()", "raise error"]
            with funcmon.region("after"):
                pass
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    fails, after, outer = job.records()
    assert [record.extra.get("error") for record in (fails, after, outer)] == ["KeyError", None, None]
    assert outer.start_ns <= fails.start_ns and fails.start_ns + fails.duration_ns <= after.start_ns


def test_deep_recursion_ends_as_it_does_without_funcmon(job):
    job.run(
        """
        import sys, funcmon

        @funcmon.monitor
        def down(n):
            return n and 1 + down(n - 1)

        try:
            down(10**6)
        except RecursionError:
            pass
        if sys.version_info >= (3, 11):
            sys.setrecursionlimit(10**6)
            assert down(50_000) == 50_000
        assert down(300) == 300
        """
    )
    assert calls(job)["down"] > 600


def test_pickled_functions_run_and_log_in_another_process(job):
    pytest.importorskip("cloudpickle")
    job.write(
        """
        import functools, funcmon
        @funcmon.monitor
        def imported(x): return x + 1
        @funcmon.monitor
        @functools.lru_cache
        def cached(x): return x + 1
        def add(x, y): return x + y
        """,
        "library.py",
    )
    job.run(
        """
        import functools, pickle, subprocess, sys, cloudpickle, funcmon, library

        def make(offset):
            @funcmon.monitor("closure", threshold_ms=0)
            def closure(x, *, scale=1): return x * scale + offset
            return closure

        @funcmon.monitor
        def generator(x): yield x + 1

        for function in library.imported, library.cached:
            assert pickle.loads(pickle.dumps(function)) is function
        partial = pickle.loads(pickle.dumps(funcmon.monitor(functools.partial(library.add, 1))))
        sent = cloudpickle.dumps([library.imported, library.cached, partial, make(1), generator])
        child = "import pickle, sys; *fs, g = pickle.load(sys.stdin.buffer)\\n"
        child += "assert [f(1) for f in fs] + [*g(1)] == [2] * 5"
        subprocess.run([sys.executable, "-c", child], input=sent, check=True)
        """
    )
    assert calls(job) == {"imported": 1, "cached": 1, "add": 1, "closure": 1, "generator": 2}
    assert len(job.records("closure")) == 1


def test_a_function_decorated_while_off_logs_only_later_calls(job):
    job.run(
        """
        import funcmon
        @funcmon.monitor(threshold_ms=0)
        def f(): pass
        f()
        funcmon.configure(enabled=True)
        f()
        funcmon.configure(enabled=False)
        f()
        """,
        ENABLE_FUNCTION_MONITOR=None,
    )
    assert calls(job) == {"f": 1} and len(job.records()) == 1
