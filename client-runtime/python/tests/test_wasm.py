"""WebAssembly functions. run-scripts/wasm.sh runs these, with builds that have the feature."""

import os
import signal
from pathlib import Path

import pytest
from harness import ending

pytestmark = pytest.mark.skipif("TEST_WASM" not in os.environ, reason="needs the feature `wasm`")

UNTIL_COMPILED = """
        def until_compiled():
            client = db.with_placement("client")
            while client.invoke_with_report("sample.spin", 1).ran_on != "client":
                pass
"""


@pytest.fixture
def server(start):
    server = start("--in-memory")
    server.run("ext", "install", "--wasm", Path(__file__).parent / "functions" / "sample.rs")
    return server


def test_a_modules_trap_is_no_crash_to_faulthandler(server):
    program = f"""{UNTIL_COMPILED}
        import ctypes, faulthandler, resource

        until_compiled()
        faulthandler.enable()
        until_compiled()
        try:
            db.invoke("sample.recurse", 2**40, placement="client")
        except splinter_db.LimitError:
            print("contained")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    """
    status, output, errors = ending(server.python(program))
    assert (status, output) == (-signal.SIGSEGV, "contained\n")
    assert errors.count("Fatal Python error") == 1 and "in string_at" in errors


def test_a_child_that_is_forked_while_a_module_is_compiled_runs_it(server):
    program = f"""{UNTIL_COMPILED}
        import os

        db.invoke("sample.spin", 1, placement="client")
        if os.fork() == 0:
            until_compiled()
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert ending(server.python(program))[:2] == (0, "7\n")
