"""Real servers, and real interpreters that use them."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SPLINTER = os.environ.get("SPLINTER", TARGET / "debug" / "splinter")
WAIT_MAX = 120


def environment():
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SPLINTER")}
    return {**kept, "SPLINTER_CACHE_DIR": str(TARGET / "splinter-cache")}


def splinter(*words):
    done = subprocess.run(
        [SPLINTER, *map(str, words)], capture_output=True, text=True, check=False, env=environment()
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition):
    end = time.monotonic() + WAIT_MAX
    while not (outcome := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.005)
    return outcome


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Server:
    def __init__(self, *options):
        self.options, self.address = options, "127.0.0.1:0"
        self.start()

    def start(self):
        words = ["serve", "--json", "--workers", 1, "--listen", self.address, *self.options]
        self.process = subprocess.Popen(
            [SPLINTER, *map(str, words)], stdout=subprocess.PIPE, env=environment()
        )
        with self.process.stdout as output:
            self.address = json.loads(output.readline())["address"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *words):
        return splinter(*words, "--server", self.address)

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def await_waiting_calls(self, count):
        wait_until(lambda: self.json("stats")["waiting"]["calls"] == count)

    def python(self, program, *options):
        """Starts an interpreter, in which `db` is a client of this server."""
        opening = f"import splinter_db\naddress = {self.address!r}\n"
        opening += "db = splinter_db.connect(address)\n"
        words = [sys.executable, "-u", *options, "-c", opening + textwrap.dedent(program)]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def ending(process):
    """Its status, its output and its errors."""
    try:
        output, errors = process.communicate(timeout=WAIT_MAX)
    finally:
        process.kill()
    return process.returncode, output, errors
