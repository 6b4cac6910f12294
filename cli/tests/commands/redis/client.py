"""Uses redis-py, as it comes and in each protocol, against the given Redis port."""

import sys

import redis


def refused(action):
    try:
        action()
    except redis.ResponseError as error:
        return str(error)
    raise AssertionError("it was not refused")


def check(r):
    assert r.ping()
    r.delete("a", "b", "n")
    assert r.set("a", b"\xff\x00", ex=1000) and r.get("a") == b"\xff\x00"
    assert 800 < r.ttl("a") <= 1000
    assert r.set("a", "x", nx=True) is None and r.set("a", "y", get=True) == b"\xff\x00"
    assert r.mset({"a": 1, "b": 2}) and r.mget("a", "c", "b") == [b"1", None, b"2"]
    assert (r.incr("a"), r.decrby("b", 5), r.exists("a", "b", "c")) == (2, -3, 2)
    assert r.expire("b", 1000) and sorted(r.scan_iter()) == [b"a", b"b"]
    assert r.dbsize() == 2 and r.info()["db0"]["keys"] == 2

    assert r.fcall("kv.increment", 2, "default", "n", 5) == 5
    assert r.fcall("kv.multiget", 1, "default", '["n", "c"]') == [b"5", None]
    assert "amount" in refused(lambda: r.fcall("kv.increment", 2, "default", "n", "x"))
    assert r.pipeline(transaction=False).incr("n").get("n").execute() == [6, b"6"]
    assert r.pipeline().incr("n").fcall("kv.increment", 2, "default", "n", 1).execute() == [7, 8]
    assert "no lists" in refused(lambda: r.lpush("list", 1))
    assert "no lists" in refused(r.pipeline().incr("n").lpush("list", 1).execute)

    seen = []

    def double(pipe):
        seen.append(int(pipe.get("n")))
        if len(seen) == 1:
            r.incr("n")
        pipe.multi()
        pipe.set("n", 2 * seen[-1])

    r.transaction(double, "n")
    assert (seen, r.get("n")) == ([8, 9], b"18")
    assert r.flushdb() and r.keys() == []


for options in ({}, {"protocol": 2, "client_name": "test"}, {"protocol": 3}):
    check(redis.Redis(host="127.0.0.1", port=int(sys.argv[1]), **options))
print("ok")
