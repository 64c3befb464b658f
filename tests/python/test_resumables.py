"""Generators, coroutines and async generators."""


def test_a_generators_resumes_are_calls_and_its_pauses_are_not(job):
    job.run(
        """
        import contextlib, inspect, time, weakref, funcmon

        @funcmon.monitor
        def batches(n):
            for index in range(n):
                time.sleep(0.005)
                yield index
            return "done"

        assert inspect.isgeneratorfunction(batches) and inspect.isgenerator(batches(1))
        for _ in batches(3):
            time.sleep(0.3)

        closed = []
        @funcmon.monitor
        def echo():
            try:
                received = yield "ready"
                while received != "stop":
                    try:
                        received = yield received * 2
                    except ValueError:
                        received = yield "caught"
                return "done"
            finally:
                closed.append(True)

        g = echo()
        assert [next(g), g.send(2), g.throw(ValueError()), g.send(3)] == ["ready", 4, "caught", 6]
        g.close()
        assert closed == [True]
        endings = {StopIteration: lambda: g.send("stop"), KeyError: lambda: g.throw(KeyError("done"))}
        for expected, finish in endings.items():
            g = echo()
            next(g)
            try:
                finish()
            except expected as ending:
                assert ending.args == ("done",)

        class Batch: pass
        @funcmon.monitor("other")
        def lets_go():
            yield Batch()
        g = lets_go()
        assert weakref.ref(next(g))() is None

        @contextlib.contextmanager
        @funcmon.monitor("other")
        def swallow():
            with contextlib.suppress(KeyError):
                yield
        with swallow():
            raise KeyError
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    *yields, end = job.records("batches")
    assert len(yields) == 3 and all(5 <= record.ms < 250 for record in yields) and end.ms < 250
    assert [record.extra.get("error") for record in job.records("echo")] == [None] * 8 + ["KeyError"]


def test_overlapping_coroutines_each_get_their_span_and_tags(job):
    job.run(
        """
        import asyncio, functools, inspect, funcmon

        @funcmon.monitor
        async def handle(request):
            async with funcmon.region("wait", tags={"request": request}):
                await asyncio.sleep(0.05)
            return request

        @funcmon.monitor
        async def cancelled():
            await asyncio.sleep(60)

        class Handler:
            async def __call__(self):
                await asyncio.sleep(0.05)

        async def main():
            assert await asyncio.gather(*map(handle, range(20))) == list(range(20))
            task = asyncio.ensure_future(cancelled())
            await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
            await funcmon.monitor(Handler())()

        assert inspect.iscoroutinefunction(handle)
        assert inspect.iscoroutinefunction(funcmon.monitor(functools.partial(handle, 1)))
        asyncio.run(main())
        """
    )
    handles = job.records("handle")
    assert len(handles) == 20 and all(record.ms >= 49 and record.extra["async"] for record in handles)
    assert max(record.start_ns for record in handles) < min(r.start_ns + r.duration_ns for r in handles)
    assert sorted(record.extra["tag-request"] for record in job.records("wait")) == list(range(20))
    assert job.records("cancelled")[0].extra["error"] == "CancelledError"
    assert job.records("Handler")[0].ms >= 49


def test_an_async_generator_keeps_its_protocol(job):
    result = job.run(
        """
        import asyncio, inspect, funcmon

        closed = []

        @funcmon.monitor
        async def tokens(n):
            for index in range(n):
                await asyncio.sleep(0.01)
                yield index

        @funcmon.monitor
        async def echo():
            try:
                received = yield "ready"
                while True:
                    try:
                        received = yield received * 2
                    except ValueError:
                        received = yield "caught"
            finally:
                await asyncio.sleep(0.001)
                closed.append(True)

        async def main():
            global abandoned
            async for _ in tokens(2):
                await asyncio.sleep(0.3)
            g = echo()
            assert [await g.asend(None), await g.asend(2)] == ["ready", 4]
            assert await g.athrow(ValueError()) == "caught"
            await g.aclose()
            assert closed == [True]
            abandoned = echo()
            await abandoned.__anext__()

        assert inspect.isasyncgenfunction(tokens)
        asyncio.run(main())
        assert closed == [True, True]
        """,
        FUNCMON_THRESHOLD_MS=0,
    )
    assert "Traceback" not in result.stderr
    first, second, _ = job.records("tokens")
    assert 9 < first.ms < 250 and 9 < second.ms < 250
    assert not any("error" in record.extra for record in job.records())
