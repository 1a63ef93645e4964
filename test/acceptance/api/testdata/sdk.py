"""What the Python SDK can do, at whichever version is installed."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import io
import os
import ssl
import time
import unittest
import uuid

import e2b
import httpx
from e2b import AsyncSandbox, PtySize, Sandbox, SandboxQuery
from e2b.sandbox.filesystem.filesystem import WriteEntry
from websockets.asyncio.client import connect as websocket

VERSION = importlib.metadata.version("e2b")
NEWEST = VERSION != "2.31.0"
ONE_ADDRESS = os.environ.get("E2B_SANDBOX_URL")
ALLOWED, OTHER, FORBIDDEN = os.environ["SITES"].split()
TLS = ssl.create_default_context()
web = httpx.Client(verify=TLS, timeout=120)


def eventually(check):
    deadline = time.monotonic() + 120
    while not (value := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return value


def setUpModule():
    global box
    print("e2b", VERSION)
    box = Sandbox.create(timeout=900, network={"allow_public_traffic": True}, envs={"GREETING": "it's \"here\"\n"})
    unittest.addModuleCleanup(box.kill)


def run(command, **options):
    return box.commands.run(command, **options).stdout


class Creating(unittest.TestCase):
    def create(self, *args, **options):
        made = Sandbox.create(*args, **options)
        self.addCleanup(made.kill)
        return made


class LifeCycle(Creating):
    def test_info_and_connect(self):
        info = box.get_info()
        self.assertEqual((info.template_id, info.state, info.memory_mb, info.cpu_count), ("python", "running", 512, 1))
        again = Sandbox.connect(box.sandbox_id, timeout=10)
        self.assertEqual(again.traffic_access_token, box.traffic_access_token)
        self.assertEqual(again.commands.run("echo hi").stdout, "hi\n")
        self.assertEqual(box.get_info().end_at, info.end_at, "connect never shortens")
        box.set_timeout(1800)
        self.assertGreater(box.get_info().end_at, info.end_at)

    def test_list_timeout_and_kill(self):
        metadata = {"run": uuid.uuid4().hex, "a b&c=%41+é": "d/e?f=%20+ü"}
        first, second = (self.create("small", metadata=metadata) for _ in range(2))
        pages = Sandbox.list(query=SandboxQuery(metadata=metadata), limit=1)
        listed = pages.next_items() + pages.next_items()
        self.assertEqual([(s.sandbox_id, s.metadata) for s in listed], [(second.sandbox_id, metadata), (first.sandbox_id, metadata)])
        self.assertFalse(pages.has_next)

        waiting = first.commands.run("sleep 600", background=True, timeout=0)
        self.assertTrue(first.kill())
        with self.assertRaisesRegex(e2b.TimeoutException, "killed"):
            waiting.wait()
        self.assertFalse(first.kill())
        with self.assertRaises(e2b.NotFoundException):
            first.get_info()
        with contextlib.suppress(e2b.NotFoundException):  # a busy host answers after that second
            second.set_timeout(1)
        eventually(lambda: not second.is_running())

    def test_metrics(self):
        (metric,) = box.get_metrics()
        self.assertTrue(0 < metric.mem_used < metric.mem_total == 512 << 20, metric)

    def test_refusals(self):
        with self.assertRaises(e2b.AuthenticationException):
            Sandbox.create(api_key="e2b_" + "0" * 40)
        for options, phrase in [
            ({"template": "missing"}, 'one of the tenant\'s profiles.*"python"'),
            ({"timeout": 86400}, "max_lifetime"),
            ({"network": {"deny_out": ["not a name"]}}, "400"),
            ({"volume_mounts": {"/data": "data"}}, "501.*sandfleet_sandbox_profile"),
        ]:
            with self.subTest(options), self.assertRaisesRegex(Exception, phrase):
                self.create(**options)
        with self.assertRaisesRegex(Exception, "501.*sandfleet_rootfs_image"):
            e2b.Template.build(e2b.Template().from_image("registry.example.com/python"), "name")
        with self.assertRaisesRegex(Exception, "501"):
            e2b.Volume.create("data")

    @unittest.skipUnless(NEWEST, "this SDK cannot ask for it")
    def test_smaller_and_idempotent(self):
        key = str(uuid.uuid4())
        first, second = (self.create("small", memory_mb=96, idempotency_key=key) for _ in range(2))
        self.assertEqual(first.sandbox_id, second.sandbox_id)
        self.assertEqual((first.get_info().memory_mb, first.get_info().metadata), (96, {}))

    def test_async(self):
        async def use():
            same = await AsyncSandbox.connect(box.sandbox_id)
            await same.files.make_dir("async")
            seen = asyncio.Queue()
            watch = await same.files.watch_dir("async", seen.put_nowait)
            results = await asyncio.gather(*(same.commands.run(f"echo {i} | tee async/file") for i in range(4)))
            event = await asyncio.wait_for(seen.get(), 120)
            await watch.stop()
            return [result.stdout for result in results], event.name

        self.assertEqual(asyncio.run(use()), (["0\n", "1\n", "2\n", "3\n"], "file"))


class Snapshots(Creating):
    def test_pause_and_connect(self):
        made = self.create("small", metadata={"run": uuid.uuid4().hex})
        cat = made.commands.run("cat", background=True, stdin=True, timeout=0)
        made.pause()
        with self.assertRaisesRegex(e2b.SandboxException, "paused"):
            made.create_snapshot()
        self.assertEqual((made.is_running(), made.get_info().state), (False, "paused"))
        with self.assertRaisesRegex(e2b.TimeoutException, "paused"):
            made.commands.run("true")
        listed = Sandbox.list(query=SandboxQuery(metadata=made.get_info().metadata, state=[e2b.SandboxState.PAUSED])).next_items()
        self.assertEqual([s.sandbox_id for s in listed], [made.sandbox_id])
        Sandbox.connect(made.sandbox_id)
        cat = made.commands.connect(cat.pid)
        made.commands.send_stdin(cat.pid, "still here")
        made.commands.close_stdin(cat.pid)
        self.assertEqual(cat.wait().stdout, "still here")

    def test_pause_at_the_timeout_and_wake_on_use(self):
        made = self.create("small", lifecycle={"on_timeout": "pause", "auto_resume": True})
        made.files.write("kept", "yes")
        made.set_timeout(1)
        eventually(lambda: made.get_info().state == "paused")
        self.assertEqual(made.files.read("kept"), "yes")
        self.assertEqual(made.get_info().state, "running")

    def test_snapshot_and_fork(self):
        made, name = self.create("small"), "ready-" + uuid.uuid4().hex
        made.files.write("state", "first")
        saved = made.create_snapshot(name=name)
        self.assertEqual([s.snapshot_id for s in made.list_snapshots().next_items()], [saved.snapshot_id])
        made.files.write("state", "second")
        self.assertEqual([self.create(template).files.read("state") for template in (saved.snapshot_id, name)], ["first", "first"])
        with self.assertRaisesRegex(e2b.SandboxException, "not found"):
            Sandbox.create(saved.snapshot_id, api_key=os.environ["OTHER_KEY"])
        self.assertFalse(Sandbox.delete_snapshot(saved.snapshot_id, api_key=os.environ["OTHER_KEY"]))
        self.assertEqual([Sandbox.delete_snapshot(saved.snapshot_id) for _ in range(2)], [True, False])
        if NEWEST:
            for clone in made.fork(count=2):
                self.addCleanup(clone.kill)
                self.assertEqual(clone.files.read("state"), "second")
                self.assertNotEqual(clone.traffic_access_token, made.traffic_access_token)
                clone.files.write("state", "clone")
            self.assertEqual(made.files.read("state"), "second")


class Network(unittest.TestCase):
    def reaches(self, sandbox):
        script = "for site in %s %s %s; do curl -fsm 20 -o /dev/null http://$site/ && echo $site; done; true"
        return sandbox.commands.run(script % (ALLOWED, OTHER, FORBIDDEN)).stdout.split()

    def test_rules_only_narrow(self):
        self.assertEqual(self.reaches(box), [ALLOWED, OTHER])
        with Sandbox.create(network={"allow_out": [ALLOWED, FORBIDDEN], "deny_out": ["0.0.0.0/0"]}) as narrow:
            self.assertEqual(self.reaches(narrow), [ALLOWED])
            narrow.update_network({"allow_out": [OTHER], "deny_out": ["0.0.0.0/0"]})
            self.assertEqual(self.reaches(narrow), [OTHER])
            narrow.update_network({})
            self.assertEqual(self.reaches(narrow), [ALLOWED, OTHER])
        with Sandbox.create(allow_internet_access=False) as closed:
            self.assertEqual(self.reaches(closed), [])

    def test_header_rules(self):
        def rules(domain, value):
            return {"rules": {domain: [{"transform": {"headers": {"X-Token": value}}}]}}

        def sent(sandbox):
            return bytes.fromhex(sandbox.commands.run("curl -fsS https://git.example.com/").stdout).decode()

        with Sandbox.create(network=rules("git.example.com", "first-value")) as own:
            self.assertEqual([sent(own), sent(box)], ["first-value", ""])
            self.assertNotIn("first-value", repr(own.get_info()))
            own.update_network(rules("git.example.com", "second-value"))
            self.assertEqual(sent(own), "second-value")
        with self.assertRaisesRegex(e2b.SandboxException, "400.*" + ALLOWED):
            Sandbox.create(network=rules(ALLOWED, "value"))


class Commands(unittest.TestCase):
    def test_output_and_exit(self):
        self.assertEqual(run('printf %s "$GREETING$ONE"; pwd', envs={"ONE": "1"}, cwd="/tmp"), "it's \"here\"\n1/tmp\n")
        with self.assertRaises(e2b.CommandExitException) as caught:
            run("echo out; echo err >&2; exit 3")
        self.assertEqual((caught.exception.exit_code, caught.exception.stdout, caught.exception.stderr), (3, "out\n", "err\n"))
        self.assertEqual(run("seq 400000"), "".join(f"{i}\n" for i in range(1, 400001)))
        with self.assertRaises(e2b.InvalidArgumentException):
            run("true", cwd="/missing")

    def test_streaming_stdin_and_reconnect(self):
        handle = box.commands.run("echo ready; cat", background=True, stdin=True)
        self.assertEqual(next(iter(handle))[0], "ready\n")
        handle.disconnect()
        self.assertIn(handle.pid, [process.pid for process in box.commands.list()])
        handle = box.commands.connect(handle.pid)
        box.commands.send_stdin(handle.pid, "one ")
        if NEWEST:
            box.commands.stream_input(handle.pid, ["two ", b"three"])
        else:
            box.commands.send_stdin(handle.pid, "two three")
        box.commands.close_stdin(handle.pid)
        self.assertEqual(handle.wait().stdout, "one two three")

    def test_kill_and_timeout(self):
        handle = box.commands.run("sleep 600", background=True)
        self.assertTrue(handle.kill())
        with self.assertRaises(e2b.CommandExitException):
            handle.wait()
        self.assertFalse(handle.kill())
        with self.assertRaises(e2b.TimeoutException):
            run("sleep 601", timeout=2)
        eventually(lambda: not any("sleep 601" in process.args for process in box.commands.list()))

    def test_users(self):
        self.assertEqual([run("id -un", user=user) for user in (None, "user", "root")], ["user\n", "user\n", "root\n"])
        with self.assertRaises(e2b.InvalidArgumentException):
            run("true", user="nobody-here")
        with Sandbox.create("small") as plain, self.assertRaisesRegex(e2b.SandboxException, "allow_root"):
            plain.commands.run("true", user="root")

    def test_terminal(self):
        screen = []
        terminal = box.pty.create(PtySize(rows=24, cols=80))
        box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
        box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        terminal.wait(on_pty=screen.append)
        self.assertIn(b"30 100", b"".join(screen))


class Files(unittest.TestCase):
    def test_round_trip(self):
        written = box.files.write("dir/a b ü.txt", "text")
        self.assertEqual((written.name, written.path), ("a b ü.txt", "/home/user/dir/a b ü.txt"))
        box.files.write_files([WriteEntry(path="dir/sub/one", data="1"), WriteEntry(path="dir/sub/two", data=b"\0\xff")])
        self.assertEqual(box.files.read("dir/sub/two", format="bytes"), b"\0\xff")
        self.assertEqual([entry.name for entry in box.files.list("dir", depth=2)], ["a b ü.txt", "sub", "one", "two"])
        moved = box.files.rename("dir/a b ü.txt", "dir/new/b")
        self.assertEqual((moved.size, moved.owner, moved.permissions, box.files.read("dir/new/b")), (4, "user", "-rw-r--r--", "text"))
        self.assertEqual([box.files.make_dir("dir/c"), box.files.make_dir("dir/c")], [True, False])
        box.files.remove("dir")
        self.assertFalse(box.files.exists("dir"))
        with self.assertRaises(e2b.NotFoundException):
            box.files.read("dir")
        with self.assertRaisesRegex(e2b.SandboxException, "denied"):
            box.files.write("/etc/planted", "x")
        self.assertEqual(box.files.write("/etc/planted", "x", user="root").path, "/etc/planted")

    def test_hostile_names(self):
        run(r"mkdir odd; touch odd/$'\xff\e[2J\n<b>'; ln -s nowhere odd/link; mkfifo odd/pipe")
        self.assertIn("\ufffd\x1b[2J\n<b>", [entry.name for entry in box.files.list("odd")])
        with self.assertRaises(e2b.InvalidArgumentException):
            box.files.read("odd/pipe")

    def test_large_and_full(self):
        data = os.urandom(24 << 20)
        box.files.write("large", io.BytesIO(data), use_octet_stream=True)
        digest = hashlib.sha256()
        for chunk in box.files.read("large", format="stream"):
            digest.update(chunk)
        self.assertEqual(digest.digest(), hashlib.sha256(data).digest())
        with Sandbox.create("small") as small, self.assertRaises(e2b.NotEnoughSpaceException):
            small.files.write("zeros", bytes(64 << 20), gzip=True)

    def test_watch(self):
        box.files.make_dir("watched/inner")
        watch, events = box.files.watch_dir("watched", recursive=True), []
        run("echo x >watched/inner/file; rm watched/inner/file")
        eventually(lambda: events.extend(watch.get_new_events()) or len(events) >= 3)
        self.assertEqual([(event.name, event.type.value) for event in events], [("inner/file", kind) for kind in ("create", "write", "remove")])
        watch.stop()

    def test_signed_urls(self):
        if ONE_ADDRESS:
            self.assertIn("wildcard DNS", web.get(box.download_url("signed")).text)
            return
        self.assertEqual(web.post(box.upload_url("signed", use_signature_expiration=600), files={"file": b"<script>"}).status_code, 200)
        url = box.download_url("signed")
        answer = web.get(url)
        self.assertEqual((answer.text, answer.headers["content-type"]), ("<script>", "application/octet-stream"))
        for refused in (
            web.get(url.replace("path=signed", "path=other")),
            web.get(url + "&username=root"),
            web.post(url, content=b"x"),
            web.get(box.download_url("signed", use_signature_expiration=-5)),
            web.get(box.download_url("signed", use_signature_expiration=600).replace("expiration=", "expiration=9")),
        ):
            self.assertEqual(refused.status_code, 401, refused.url)


class Ports(unittest.TestCase):
    def test_http_and_websocket(self):
        url = ONE_ADDRESS or "https://" + box.get_host(8000)
        where = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "8000"} if ONE_ADDRESS else {}
        headers = {**where, "E2b-Traffic-Access-Token": box.traffic_access_token}
        self.assertIn("port is not open", web.get(url, headers=headers).text)
        with open("/sdk/webapp.py") as source:
            box.files.write("webapp.py", source.read())
        box.commands.run("python3 webapp.py", background=True, timeout=0)
        eventually(lambda: web.get(url, headers=headers).is_success)
        self.assertEqual(web.get(url, headers=where).status_code, 403, "a client cannot open what its tenant keeps private")

        echo = web.get(url + "/echo//a%2Fb?x=1;y=%zz", headers={**headers, "X-Access-Token": box._envd_access_token, "X-Own": "kept"}).text
        self.assertIn("/echo//a%2Fb?x=1;y=", echo)
        self.assertIn("kept", echo)
        for token in (box.traffic_access_token, box._envd_access_token):
            self.assertNotIn(token, echo + run("env; cat /proc/*/environ 2>&1; true", user="root"))

        # The threaded client reads and writes one TLS socket at once, which Python's ssl does not always survive.
        async def ping():
            async with websocket(url.replace("https", "wss") + "/socket", ssl=TLS, additional_headers=headers, open_timeout=120) as socket:
                await socket.send("ping")
                return await socket.recv()

        self.assertEqual(asyncio.run(ping()), "ping")


unittest.main()
