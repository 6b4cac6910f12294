from pathlib import Path

import pytest
from harness import Server, splinter

import splinter_db


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The artifact of `functions/sample.rs`."""
    artifact = tmp_path_factory.mktemp("build") / "sample.splinter"
    splinter("ext", "build", Path(__file__).parent / "functions" / "sample.rs", "--out", artifact)
    return artifact


@pytest.fixture
def start():
    """Starts servers, which end with the test."""
    servers = []

    def start(*options):
        servers.append(Server(*options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(start, sample):
    server = start("--in-memory")
    for extension in ["kv", "chase", sample]:
        server.run("ext", "install", extension)
    return server


@pytest.fixture
def db(server):
    with splinter_db.connect(server.address) as db:
        yield db


@pytest.fixture(params=["server", "client"])
def placed(request, db):
    return db.with_placement(request.param)
