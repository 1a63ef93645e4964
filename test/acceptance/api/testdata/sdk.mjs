// What the JavaScript SDK can do.
import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { CommandExitError, NotFoundError, Sandbox, TimeoutError } from 'e2b'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'

const oneAddress = process.env.E2B_SANDBOX_URL
const metadata = { run: randomUUID(), 'a b&c': 'd=%41+é' }
const box = await Sandbox.create({ metadata, envs: { WHO: 'js' }, timeoutMs: 900_000 })

assert.deepEqual((await box.getInfo()).metadata, metadata)
assert.deepEqual((await Sandbox.list({ query: { metadata } }).nextItems()).map((s) => s.sandboxId), [box.sandboxId])
await box.setTimeout(800_000)
assert.ok((await box.getMetrics())[0].memUsed > 0)

const same = await Sandbox.connect(box.sandboxId)
assert.equal((await same.commands.run('echo $WHO $(id -un)', { user: 'root' })).stdout, 'js root\n')
await assert.rejects(box.commands.run('exit 3'), (error) => error instanceof CommandExitError && error.exitCode === 3)
await assert.rejects(box.commands.run('sleep 600', { timeoutMs: 2000 }), TimeoutError)
await assert.rejects(box.commands.connect(999999), NotFoundError)

let cat = await box.commands.run('cat', { background: true, stdin: true })
await cat.disconnect()
cat = await box.commands.connect(cat.pid)
await box.commands.sendStdin(cat.pid, 'again')
await box.commands.closeStdin(cat.pid)
assert.equal((await cat.wait()).stdout, 'again')
const sleeper = await box.commands.run('sleep 600', { background: true })
assert.ok((await box.commands.list()).some((command) => command.pid === sleeper.pid))
assert.equal(await sleeper.kill(), true)
await assert.rejects(sleeper.wait(), CommandExitError)
assert.equal(await sleeper.kill(), false)

let screen = ''
const terminal = await box.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) })
await box.pty.resize(terminal.pid, { cols: 100, rows: 30 })
await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
await terminal.wait()
assert.match(screen, /30 100/)

await box.files.makeDir('site')
let changed
const change = new Promise((resolve) => (changed = resolve))
const watch = await box.files.watchDir('site', changed)
const data = randomBytes(3 << 20)
await box.files.write([{ path: 'site/a', data: new Blob([data]) }, { path: 'site/sub/b', data: 'b' }])
assert.equal((await change).name, 'a')
await watch.stop()
assert.ok(data.equals(await box.files.read('site/a', { format: 'bytes' })))
assert.equal((await box.files.rename('site/a', 'site/c')).size, data.length)
await box.files.remove('site/c')
assert.deepEqual((await box.files.list('site', { depth: 2 })).map((entry) => entry.name), ['sub', 'b'])
await assert.rejects(box.files.read('site/c'), NotFoundError)

await box.commands.run('cd site; busybox httpd -p 8000')
const headers = { 'E2b-Sandbox-Id': box.sandboxId, 'E2b-Sandbox-Port': '8000', 'E2b-Traffic-Access-Token': box.trafficAccessToken }
assert.equal(await (await fetch((oneAddress ?? `https://${box.getHost(8000)}`) + '/sub/b', { headers })).text(), 'b')

if (!oneAddress) {
  assert.equal(await (await fetch(await box.downloadUrl('site/sub/b', { useSignatureExpiration: 600 }))).text(), 'b')

  const interpreter = await Interpreter.create({ requestTimeoutMs: 300_000 })
  await interpreter.runCode('x = 6')
  assert.equal((await interpreter.runCode('x * 7')).text, '42')
  await interpreter.kill()
}

await box.kill()
assert.equal(await box.isRunning(), false)
