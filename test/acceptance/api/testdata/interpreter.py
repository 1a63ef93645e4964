"""run_code, against the server of examples/code-interpreter."""

import base64

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

with Sandbox.create(timeout=900, request_timeout=300) as box:
    box.run_code("x = 6")
    assert box.run_code("x * 7").text == "42"

    printed = box.run_code("import os, sys; print(os.environ['ONCE']); print('e', file=sys.stderr)", envs={"ONCE": "1"})
    assert (printed.logs.stdout, printed.logs.stderr) == (["1\n"], ["e\n"]), printed
    assert box.run_code("'ONCE' in os.environ").text == "False"

    failed = box.run_code("1 / 0")
    assert failed.error.name == "ZeroDivisionError" and "1 / 0" in failed.error.traceback, failed

    plot = box.run_code("import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()")
    assert base64.b64decode(plot.results[0].png).startswith(b"\x89PNG"), plot

    # The first ignores its interrupt, so the second times out before it has begun.
    for code in ("import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(5)", "import time; time.sleep(600)"):
        try:
            box.run_code(code, timeout=1)
            raise AssertionError("it did not time out")
        except TimeoutException:
            pass
    assert box.run_code("x").text == "6"

    other = box.create_code_context(cwd="/tmp")
    assert box.run_code("x", context=other).error.name == "NameError"
    assert other.id in [context.id for context in box.list_code_contexts()]
    box.remove_code_context(other)
    assert other.id not in [context.id for context in box.list_code_contexts()]
