"""Uses the caches of Django and Flask, as they come, against the given Redis port."""

import sys

import flask
import flask_caching
from django.conf import settings
from django.core.cache import caches

URL = f"redis://127.0.0.1:{sys.argv[1]}"


def check(cache):
    cache.set("a", {"x": 1}, 1000)
    assert cache.get("a") == {"x": 1}
    assert cache.add("b", 1, 1000) and not cache.add("b", 2, 1000)
    cache.set_many({"c": [3], "d": "four"}, 1000)
    assert cache.delete("c") and (cache.get("c"), cache.get("d")) == (None, "four")
    cache.clear()
    assert cache.get("a") is None


backend = "django.core.cache.backends.redis.RedisCache"
settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": URL}})
django = caches["default"]
check(django)
assert django.get_or_set("n", 1) == 1 and django.incr("n", 2) == 3
assert django.touch("n", None) and django.get_many(["n", "absent"]) == {"n": 3}
django.delete_many(["n"])
assert not django.has_key("n")

app = flask.Flask(__name__)
cache = flask_caching.Cache(app, config={"CACHE_TYPE": "RedisCache", "CACHE_REDIS_URL": URL})
runs = []


@cache.memoize(1000)
def square(number):
    runs.append(number)
    return number * number


with app.app_context():
    check(cache)
    assert [square(3), square(3), square(4)] == [9, 9, 16] and runs == [3, 4]
    cache.delete_memoized(square)
    assert square(3) == 9 and runs == [3, 4, 3]
print("ok")
