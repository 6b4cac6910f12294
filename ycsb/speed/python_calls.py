"""Measures the Python package beside redis-py with hiredis. docs/performance.md gives the method.

python ycsb/speed/python_calls.py SPLINTER REDIS_SERVER
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import redis
import redis.asyncio
from redis.utils import HIREDIS_AVAILABLE

import splinter_db

CALLERS = 100
KEYS = [f"key{number}" for number in range(1000)]
HEAVY_SECONDS = 200e-6

# What `kv.increment` does.
INCREMENT = """
local new = tonumber(redis.call('GET', KEYS[1]) or 0) + ARGV[1]
redis.call('SET', KEYS[1], new, 'KEEPTTL')
return new
"""

# It makes calls for this many seconds, and returns how many it made in a second.
Side = Callable[[float], float]


@contextmanager
def on_first_core(*words: str) -> Iterator[IO[bytes]]:
    with subprocess.Popen(["taskset", "-c", "0", *words], stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield process.stdout
        finally:
            process.kill()


def start_splinter(stack: ExitStack, program: str) -> str:
    options = "--in-memory --workers 1 --listen 127.0.0.1:0 --json --log-level error"
    output = stack.enter_context(on_first_core(program, "serve", *options.split()))
    address: str = json.loads(output.readline())["address"]
    for extension in ["kv", "chase"]:
        install = [program, "ext", "install", extension, "--server", address]
        subprocess.run(install, check=True, capture_output=True)
    return address


def start_redis(stack: ExitStack, program: str) -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    output = stack.enter_context(on_first_core(program, *options))
    if not any(b"Ready to accept" in line for line in output):
        raise SystemExit(f"{program} did not start")
    return port


class Counters:
    """Gives out keys in turn."""

    def __init__(self) -> None:
        self.calls = 0

    def next_key(self) -> str:
        self.calls += 1
        return KEYS[self.calls % len(KEYS)]

    def check(self, values: Iterable[Any]) -> None:
        """Passes if each increment has counted once."""
        check(sum(int(value or 0) for value in values), self.calls)


def check(answer: object, expected: object) -> None:
    if answer != expected:
        raise SystemExit(f"an answer was {answer!r} and not {expected!r}")


def alone(call: Callable[[], object]) -> Side:
    def side(seconds: float) -> float:
        began, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds:
            call()
            calls += 1
        return calls / elapsed

    return side


def together(loop: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[object]]) -> Side:
    async def caller(end: float) -> int:
        calls = 0
        while time.perf_counter() < end:
            await call()
            calls += 1
        return calls

    async def side(seconds: float) -> float:
        began = time.perf_counter()
        calls = await asyncio.gather(*(caller(began + seconds) for _ in range(CALLERS)))
        return sum(calls) / (time.perf_counter() - began)

    return lambda seconds: loop.run_until_complete(side(seconds))


def heavy_calls(db: splinter_db.Client) -> tuple[tuple[Any, ...], int]:
    """A call that reads two records and computes for `HEAVY_SECONDS`, and its result."""
    db.put("chase", bytes(8), bytes(8))

    def seconds(rounds: int) -> float:
        began = time.perf_counter()
        db.invoke("chase.run", 0, 2, rounds, True, placement="server")
        return time.perf_counter() - began

    trial = 2_000_000
    computing = min(map(seconds, [trial] * 20)) - min(map(seconds, [0] * 20))
    call = ("chase.run", 0, 2, int(trial * HEAVY_SECONDS / computing), True)
    return call, db.invoke(*call)


def compare(title: str, ours: Side, theirs: Side, options: argparse.Namespace) -> None:
    """The first repeat only warms up."""
    pairs = [(ours(options.seconds), theirs(options.seconds)) for _ in range(options.repeats + 1)]
    rates = [statistics.median(side) for side in zip(*pairs[1:], strict=True)]
    ratios = [first / second for first, second in pairs[1:]]
    print(
        f"{title}: {rates[0]:,.0f} and {rates[1]:,.0f} calls a second;",
        f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def measure(address: str, port: int, options: argparse.Namespace) -> None:
    ours, theirs = Counters(), Counters()
    db, plain = splinter_db.connect(address), redis.Redis(port=port)
    script = plain.register_script(INCREMENT)
    compare(
        "a lone call, Splinter and Redis",
        alone(lambda: db.invoke("kv.increment", "t", ours.next_key(), 1)),
        alone(lambda: script([theirs.next_key()], [1])),
        options,
    )

    loop = asyncio.new_event_loop()
    adb = loop.run_until_complete(splinter_db.connect_async(address))
    peer = redis.asyncio.Redis(port=port, max_connections=CALLERS)
    ascript = peer.register_script(INCREMENT)
    compare(
        f"{CALLERS} callers, Splinter and Redis",
        together(loop, lambda: adb.invoke("kv.increment", "t", ours.next_key(), 1)),
        together(loop, lambda: ascript([theirs.next_key()], [1])),
        options,
    )
    loop.run_until_complete(peer.aclose())
    ours.check(db.multiget("t", KEYS))
    theirs.check(plain.mget(KEYS))

    call, result = heavy_calls(db)

    def placed(placement: splinter_db.Placement) -> Side:
        async def heavy() -> None:
            check(await adb.invoke(*call, placement=placement), result)

        return together(loop, heavy)

    compare("heavy calls, auto and server", placed("auto"), placed("server"), options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splinter", help="a release build")
    parser.add_argument("redis_server")
    parser.add_argument("--seconds", type=float, default=1, help="of each side in each repeat")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if not HIREDIS_AVAILABLE:
        raise SystemExit("redis-py would be slow without hiredis; run: pip install hiredis")
    with ExitStack() as stack:
        address = start_splinter(stack, options.splinter)
        port = start_redis(stack, options.redis_server)
        os.sched_setaffinity(0, {1})
        measure(address, port, options)


if __name__ == "__main__":
    main()
