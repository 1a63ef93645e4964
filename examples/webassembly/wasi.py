"""Runs module.wasm with the standard streams and 256 MiB, and with no files, variables or sockets."""

import sys

import wasmtime

store = wasmtime.Store()
store.set_limits(memory_size=256 << 20)
wasi = wasmtime.WasiConfig()
wasi.argv = ["module.wasm", *sys.argv[1:]]
wasi.inherit_stdin()
wasi.inherit_stdout()
wasi.inherit_stderr()
store.set_wasi(wasi)

linker = wasmtime.Linker(store.engine)
linker.define_wasi()
instance = linker.instantiate(store, wasmtime.Module.from_file(store.engine, "module.wasm"))
try:
    instance.exports(store)["_start"](store)
except wasmtime.ExitTrap as end:
    sys.exit(end.code)
