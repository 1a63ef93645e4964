"""A person opens previews in Chromium. One is their app, and the other a page that tries to read it."""

import os
import shutil
import subprocess

from e2b import Sandbox
from playwright.sync_api import sync_playwright

# Chromium has a trust store of its own, and checks the authorities' constraints itself.
store = os.path.expanduser("~/.pki/nssdb")
os.makedirs(store, exist_ok=True)
END = "-----END CERTIFICATE-----\n"
for i, authority in enumerate(open(os.environ["SSL_CERT_FILE"]).read().split(END)[:-1]):
    subprocess.run(["certutil", "-d", "sql:" + store, "-A", "-t", "C,,", "-n", f"host{i}", "-a"], input=authority + END, text=True, check=True)


def serve(box, title):
    box.files.write_files([{"path": "webapp.py", "data": open("/sdk/webapp.py").read()}, {"path": "/tmp/page.html", "data": f"<title>{title}</title>"}])
    box.commands.run("python3 webapp.py", background=True, timeout=0)
    box.commands.run("until curl -fs localhost:8000; do sleep 0.1; done", timeout=120)
    return "https://" + box.get_host(8000)


FETCH = "([url, headers]) => fetch(url, {credentials: 'include', headers}).then(r => r.text(), () => 'blocked')"
SOCKET = """url => new Promise(done => {
  const socket = new WebSocket(url.replace('https', 'wss') + '/socket')
  socket.onopen = () => socket.send('ping')
  socket.onmessage = event => done(event.data)
  socket.onerror = () => done('blocked')
})"""

with Sandbox.create(timeout=900) as app, Sandbox.create(timeout=900) as other, sync_playwright() as playwright:
    app_url, other_url = serve(app, "app"), serve(other, "other")
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic", "--disable-gpu"])
    page = browser.new_page()
    page.set_default_timeout(120_000)

    assert page.goto(app_url + "/page").status == 403
    assert page.goto(f"{app_url}/page?sandfleet_token={other.traffic_access_token}").status == 403
    page.goto(f"{app_url}/page?a=1&sandfleet_token={app.traffic_access_token}")
    assert (page.title(), page.url) == ("app", app_url + "/page?a=1"), page.url
    assert page.evaluate(FETCH, [app_url + "/own", {}]).startswith("/own")
    assert page.evaluate(SOCKET, app_url) == "ping"
    assert app.traffic_access_token not in page.evaluate("document.cookie + document.referrer")

    page.goto(f"{other_url}/page?sandfleet_token={other.traffic_access_token}")
    assert page.title() == "other"
    assert page.evaluate(FETCH, [app_url + "/stolen", {}]) == "blocked"
    assert page.evaluate(SOCKET, app_url) == "blocked"
    assert page.evaluate(FETCH, [f"https://api.{app.sandbox_domain}/sandboxes", {}]) == "blocked"
    assert "different sandboxes" in page.evaluate(FETCH, [other_url + "/stolen", {"E2b-Sandbox-Id": app.sandbox_id}])
    assert not [cookie for cookie in page.context.cookies() if cookie["domain"].startswith(".")]

    assert page.goto(app_url + "/page").ok, "the link is needed only once"
    seen = app.files.read("/tmp/requests")
    assert "/own" in seen and "/stolen" not in seen and seen.count("/socket") == 1, seen
    assert app.traffic_access_token not in seen
