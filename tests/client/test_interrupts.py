"""Ctrl-C, at each instruction of a call in turn."""

import subprocess
import sys

import pytest

from harness.servers import environment, wait_until

# A profiler raises where a signal handler could: on entering a Python function, and after a call
# into C. After each interrupt another thread must be able to make a call.
EVERYWHERE = """
import itertools, sys, numpy, gradwire
from concurrent.futures import ThreadPoolExecutor
client, other = gradwire.Client(sys.argv[1]), ThreadPoolExecutor(1)
x = numpy.ones(int(sys.argv[2]), "f")
call = lambda: client.run(gradwire.keep(gradwire.ops.add_n([x, x])))
call()
for moment in itertools.count():
    events = itertools.count()

    def interrupt(frame, event, argument):
        names = {frame.f_code.co_name, (frame.f_back or frame).f_code.co_name}
        is_finalizer = names & {"__del__", "_remove"}
        if event in ("call", "c_return") and not is_finalizer and next(events) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        kept = call()
        sys.setprofile(None)
        break
    except KeyboardInterrupt as error:
        # As a notebook does.
        last_error = error
    assert other.submit(lambda: call().numpy().sum()).result() == 2 * x.size
del kept, last_error
print(moment, flush=True)
sys.stdin.read()
client.close()
"""


@pytest.mark.parametrize("size", [4, 300_000], ids=["unary", "stream"])
def test_no_moment_leaves_the_client_stuck_or_a_tensor_behind(server, size):
    command = [sys.executable, "-c", EVERYWHERE, server.address, str(size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as user:
        try:
            assert int(user.stdout.readline()) > 50
            wait_until(lambda: server.info().resident_tensors == 0)
        except BaseException:
            user.kill()
            raise
    assert user.returncode == 0


WAITING = """
import signal, sys, numpy, gradwire
from gradwire import ops
signal.signal(signal.SIGINT, signal.default_int_handler)
client = gradwire.Client(sys.argv[1], timeout=None)
entries, row = numpy.zeros(1_000_000, "i"), numpy.ones((1, 1_000_000), "f")
if sys.argv[2] == "unary":
    entries, row = client.put(entries), client.put(row)
endless = ops.sparse_segment_sum(row, entries, entries, num_segments=1)
try:
    print(flush=True)
    client.run(ops.sparse_segment_sum(ops.add_n([endless]), [], [], num_segments=0))
except KeyboardInterrupt:
    print(client.run(ops.add_n([1, 2])), flush=True)
sys.stdin.read()
client.close()
"""


@pytest.mark.parametrize("kind", ["unary", "stream"])
def test_ctrl_c_stops_the_work_on_the_server(server, kind):
    command = [sys.executable, "-c", WAITING, server.address, kind]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as user:
        user.stdout.readline()
        server.wait_until_computing()
        user.send_signal(2)
        assert user.stdout.readline() == b"3\n"
        wait_until(lambda: server.info().active_calls == 0)
