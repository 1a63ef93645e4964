# refused PATTERN checks that the host says that it is full, and why.
refused() {
	exits 75 sandfleet run small -- true
	has err 'this host is full' "$1"
	exits 0 sandfleet capacity small --json
	has out '"fits": 0$'
}

# Other namespaces take all the links of the subnet.
holders=()
for i in $(seq 15); do
	unshare --net sleep 1000 &
	holders+=($!)
	eventually not test /proc/$!/ns/net -ef /proc/self/ns/net
	sandfleet egress attach test --netns /proc/$!/ns/net --id "holder$i" >/dev/null
done
refused 'all 15 links'
sandfleet run large -- true
for i in $(seq 15); do sandfleet egress detach --id "holder$i" >/dev/null; done
kill "${holders[@]}"

for place in /run /var/lib; do
	size=$(df -k --output=size $place | tail -n 1 | tr -d ' ')k
	inodes=$(df --output=itotal $place | tail -n 1 | tr -d ' ')
	restore() { mount -o "remount,size=$size,nr_inodes=$inodes" $place; }
	mount -o "remount,size=$(($(df -k --output=used $place | tail -n 1) + 512))k" $place
	(refused 'space in /run|MiB of disk') || { restore; exit 1; }
	restore
	mount -o "remount,nr_inodes=$(($(df --output=iused $place | tail -n 1) + 100))" $place
	(refused "inodes in $place") || { restore; exit 1; }
	restore
done
sandfleet run small -- true
