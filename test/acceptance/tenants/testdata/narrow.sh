sandfleet create small --name job --lifetime 10m --memory-mib 96 --cpus 0.5 --disk-mib 16 --pids 20 --label job=7 --label 'note=a b=c' >box
create small --label job=8 >/dev/null
prints "$(cat box)" sandfleet ps --quiet --label job=7 --label 'note=a b=c'
prints '' sandfleet ps --quiet --label job=7 --label note=
exits 0 sandfleet ps --json --label job=7
has out '"memory_mib": 96' '"cpus": 0.5' '"pids": 20' '"note": "a b=c"'

# The smaller limits are in force.
exits 1 sandfleet exec job -- dd if=/dev/zero of=/tmp/big bs=1M count=24
has err 'No space left'
exits 0 sandfleet exec job -- sh -c 'rm /tmp/big; grep MemTotal /proc/meminfo'
[ "$(tr -dc 0-9 <out)" -le $((96 * 1024)) ]

exits 0 sandfleet extend job 30m
has out 'ends in (3[0-9]m|40m0s)'
exits 64 sandfleet extend job 30m
has err "10m0s beyond the profile's max_lifetime"
exits 64 sandfleet extend job soon
for flag in --memory-mib=129 --cpus=2 --pids=257 --lifetime=2h; do
	exits 64 sandfleet create small "$flag"
	has err "above the profile's"
done
for flag in --memory-mib=1G --memory-mib=0 --cpus=NaN --label=job --label==7 --lifetime=-1s --tenant=; do
	exits 64 sandfleet create small "$flag"
done
exits 75 sandfleet run huge -- true
has err 'will never fit on this host'

# The supervisor itself keeps a deadline that has moved, either way.
create large --name longer >/dev/null
sandfleet extend longer 10s --from-now >/dev/null
old_deadline=$((SECONDS + 11))
sandfleet extend longer 10m >/dev/null
exits 0 sandfleet extend job 8s --from-now --json
has out '"deadline"' '"format": 1'
systemctl stop sandfleet
eventually gone "$(cat box)"
sleep $((old_deadline > SECONDS ? old_deadline - SECONDS : 0))
systemctl start sandfleet
sandfleet exec longer -- true

exits 0 as eve sandfleet key --json
has out '"key": "e2b_[0-9a-f]{40}"' "\"sha256\": \"$(field key out | tr -d '\n' | sha256sum | cut -c -64)\""
