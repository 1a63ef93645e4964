# The daemon keeps the deadline of a sandbox whose supervisor hangs.
hang() { box=$(create brief) && systemctl kill --kill-who=main --signal=STOP "sandfleet-sandbox-$box"; }
eventually hang # a busy machine may spend the whole lifetime on the boot
eventually gone "$box"
exits 124 sandfleet exec "$box" -- true
