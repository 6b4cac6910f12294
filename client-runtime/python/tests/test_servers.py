"""Restarts, TLS, tokens and clusters."""

import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import free_address, splinter, wait_until

import splinter_db


@contextmanager
def counting(db):
    """Has threads count in each placement, and gives a function that waits for their progress."""
    totals, is_over = [], threading.Event()

    def count(placement):
        while not is_over.is_set():
            totals.append(db.invoke("kv.increment", "t", "n", 1, placement=placement))

    def progress():
        goal = len(totals) + 50
        wait_until(lambda: len(totals) > goal or any(thread.done() for thread in threads))

    with ThreadPoolExecutor(4) as pool:
        threads = [pool.submit(count, it) for it in ["server", "client", "auto", "asfp"]]
        try:
            yield progress
        finally:
            is_over.set()
    assert [thread.exception() for thread in threads] == [None] * 4
    assert sorted(totals) == list(range(1, int(db.get("t", "n")) + 1))


def test_each_call_takes_effect_once_through_crashes(start, tmp_path):
    server = start("--data-dir", tmp_path)
    server.run("ext", "install", "kv")
    with splinter_db.connect(server.address) as db, db.subscribe("kv.get", "t", "k") as values:
        assert next(values) is None
        with counting(db) as progress:
            for _ in range(4):
                progress()
                server.kill()
                server.start()
            progress()
        db.put("t", "k", "1")
        assert next(values) == b"1"


def test_a_timeout_says_whether_the_operation_may_have_taken_effect(server, db):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    hasty = db.with_timeout(0.05)
    with pytest.raises(splinter_db.OutcomeUnknownError) as raised:
        hasty.put("t", "k", "v")
    assert raised.value.may_have_taken_effect
    with pytest.raises(TimeoutError) as raised:
        hasty.get("t", "k")
    assert not raised.value.may_have_taken_effect


def test_tls_and_tokens(start, tmp_path):
    for folder in ["ours", "another"]:
        splinter("tls", "new", "--host", "db.test", "--out", tmp_path / folder)
    ours, admin = tmp_path / "ours", "the token of the operator"
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_text(admin)
    keys = ["--tls-cert", ours / "cert.pem", "--tls-key", ours / "key.pem"]
    server = start("--in-memory", "--admin-token-file", tmp_path / "token", *keys)
    tls = {"tls_ca": ours / "ca.pem", "tls_server_name": "db.test"}
    with splinter_db.connect(server.address, admin, **tls) as db:
        db.put("t", "k", "v")
        assert db.get("t", "k") == b"v"
    with pytest.raises(splinter_db.UnauthenticatedError):
        splinter_db.connect(server.address, "the token of a stranger", **tls)
    for change in [{"tls_ca": tmp_path / "another" / "ca.pem"}, {"tls_server_name": "other.test"}]:
        with pytest.raises(splinter_db.Error, match="certificate"):
            splinter_db.connect(server.address, admin, **{**tls, **change})


@pytest.fixture
def etcd(tmp_path):
    assert shutil.which("etcd"), "this test needs etcd on the PATH"
    url, peer_url = (f"http://{free_address()}" for _ in range(2))
    urls = ["--listen-client-urls", url, "--advertise-client-urls", url]
    words = ["etcd", "--data-dir", tmp_path / "etcd", "--listen-peer-urls", peer_url, *urls]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as process:
        assert any(b"ready to serve" in line for line in process.stderr)
        yield url
        process.kill()


def test_a_client_follows_its_tenant_through_a_cluster(etcd, start):
    a, _ = (start("--in-memory", "--etcd", etcd, "--node", name) for name in "ab")
    token = a.json("tenant", "add", "acme")["token"]
    a.run("ext", "install", "kv", "--tenant", "acme")
    with splinter_db.connect([free_address(), a.address], token) as db, counting(db) as progress:
        for node in "abab":
            a.run("tenant", "move", "acme", node)
            progress()
