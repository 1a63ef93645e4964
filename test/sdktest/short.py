"""One call of each kind, in a busybox sandbox of the profile that is named.

A second argument, "true", says that its runtime has memory snapshots.
"""

import os
import sys
import time
import urllib.error
import urllib.request

from e2b import PtySize, Sandbox

PATIENCE = 600
slow = {"timeout": PATIENCE}

box = Sandbox.create(sys.argv[1], timeout=300, request_timeout=PATIENCE, envs={"WHO": "sdk"})
assert box.commands.run("echo hello $WHO", **slow).stdout == "hello sdk\n"

cat = box.commands.run("cat", background=True, stdin=True, **slow)
cat.disconnect()
cat = box.commands.connect(cat.pid, **slow)
box.commands.send_stdin(cat.pid, "again")
box.commands.close_stdin(cat.pid)
assert cat.wait().stdout == "again"

screen = []
terminal = box.pty.create(PtySize(rows=30, cols=90), **slow)
box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
terminal.wait(on_pty=screen.append)
assert b"30 90" in b"".join(screen), screen

data = os.urandom(300_000)
box.files.make_dir("/tmp/site")
watch = box.files.watch_dir("/tmp/site")
box.files.write("/tmp/site/data", data)
assert box.files.read("/tmp/site/data", format="bytes") == data
assert [(entry.name, entry.size) for entry in box.files.list("/tmp/site")] == [("data", len(data))]
deadline = time.monotonic() + PATIENCE
while "data" not in [event.name for event in watch.get_new_events()]:
    assert time.monotonic() < deadline, "the watcher never saw the file"
    time.sleep(0.2)

box.commands.run("busybox httpd -f -p 127.0.0.1:8000 -h /tmp/site", background=True, **slow)
address = os.environ.get("E2B_SANDBOX_URL") or "https://" + box.get_host(8000)
headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "8000", "E2b-Traffic-Access-Token": box.traffic_access_token}
deadline = time.monotonic() + PATIENCE
while True:
    try:
        assert urllib.request.urlopen(urllib.request.Request(address + "/data", headers=headers)).read() == data
        break
    except urllib.error.HTTPError as error:
        assert error.code == 502 and time.monotonic() < deadline, error
        time.sleep(0.2)

assert box.get_metrics()[0].mem_used > 0
assert box.sandbox_id in [listed.sandbox_id for listed in Sandbox.list().next_items()]

if sys.argv[2] == "true":
    box.files.write("/dev/shm/note", "in memory")
    box.pause(request_timeout=PATIENCE)
    assert box.get_info().state == "paused"
    box.connect(timeout=PATIENCE, request_timeout=PATIENCE)
    (clone,) = box.fork(timeout=PATIENCE, request_timeout=PATIENCE)
    assert [each.commands.run("cat /dev/shm/note", **slow).stdout for each in (box, clone)] == ["in memory"] * 2
    assert clone.kill()

box.files.write("/dev/shm/note", "in memory")
box.files.write("note", "on disk")
box.pause(keep_memory=False, request_timeout=PATIENCE)
box.connect(timeout=PATIENCE, request_timeout=PATIENCE)
assert box.commands.run("cat note; ls /dev/shm; echo , $WHO", **slow).stdout == "on disk, sdk\n"

assert box.kill() and not box.is_running()
