create plain --name copy >/dev/null
mkdir -p repo/lib 'repo/empty dir'
printf '#!/bin/sh\necho built\n' >repo/build
chmod 755 repo/build
head -c 300000 /dev/urandom >repo/lib/data
ln -s lib/data repo/link

# A destination that is missing becomes the copy, and one that exists holds it.
sandfleet cp repo copy:/src
sandfleet cp repo copy:/tmp
sandfleet cp repo/build copy:renamed
sandfleet cp repo/build copy:/new/
prints $'built\nbuilt\nbuilt\nbuilt' sandfleet exec copy -- sh -c 'touch /src/lib/made && /src/build && /tmp/repo/build && ./renamed && /new/build'

sandfleet cp copy:/tmp/repo back
diff -r --no-dereference repo back
mkdir into
sandfleet cp copy:/tmp/repo into
sandfleet cp copy:/src/build into
sandfleet cp copy:/src/lib/. into
sandfleet cp copy:/src/build into/other
prints 'build data made other repo' sh -c 'echo $(ls into)'
prints built into/other

tar -C repo -c lib | sandfleet cp - copy:/unpacked
sandfleet cp copy:/unpacked/lib - | tar -xO lib/data | cmp - repo/lib/data

sandfleet exec copy -- truncate -s 2M holes
exits 125 sandfleet cp --max-mib 1 copy:holes .
has err 'larger than 1 MiB'
exits 124 sandfleet cp --timeout ${SLOW}s - copy:/tmp < <(exec sleep $((10 * SLOW)) 2>/dev/null)
exits 125 sandfleet cp - copy:/tmp <repo
has err 'read the input'

exits 125 sandfleet cp copy:/missing .
has err 'has no /missing'
exits 125 sandfleet cp repo/build copy:/etc/build
has err 'permission denied'
echo 'not an archive' | exits 125 sandfleet cp - copy:/tmp

# A new directory gets the mode and time of its source, and one that exists keeps its own.
mkdir -m 700 private
touch -d @1000000000 private
sandfleet cp private copy:/private
sandfleet cp private copy:/tmp
sandfleet cp private/. copy:/src
prints $'700 1000000000\n700 1000000000' sandfleet exec copy -- stat -c '%a %Y' /private /tmp/private
prints 755 sandfleet exec copy -- stat -c %a /src
sandfleet cp copy:/private private-back
sandfleet cp copy:/private/. into
prints '700 1000000000' stat -c '%a %Y' private-back
prints 755 stat -c %a into

tar -C repo -cz lib | sandfleet cp - copy:/gzip
sandfleet exec copy -- cmp /gzip/lib/data /src/lib/data
exits 125 sandfleet cp - copy:/tmp </dev/null
has err 'input is empty'
tar -C repo -cf whole.tar build
head -c 1024 whole.tar >cut.tar
exits 125 sandfleet cp - copy:/tmp <cut.tar
has err 'cut short'

# The whole root comes without the kernel's files. What cannot be read is named, after the rest.
sandfleet cp copy:/. - | tar -t >names
has names '^src/build$' '^proc/$'
lacks names '^proc/.|^sys/.*[^/]$'
sandfleet exec copy -- sh -c 'mkdir /tmp/part && cd /tmp/part && touch closed later && chmod 0 closed'
exits 125 sandfleet cp copy:/tmp/part part
has err 'all but 1 .*/tmp/part/closed: permission denied'
prints later ls part

# A link that is copied out is never followed, by this copy or by a later one.
mkdir outside landing
sandfleet exec copy -- sh -c "mkdir -p /tmp/a /tmp/b/door && ln -s $PWD/outside /tmp/a/door && echo in >/tmp/b/door/file"
sandfleet cp copy:/tmp/a/. landing
test -L landing/door
sandfleet cp copy:/tmp/b/door landing 2>/dev/null || true
sandfleet cp copy:/tmp/b/door/. landing/door/ 2>/dev/null || true
sandfleet cp copy:/tmp/b/. landing 2>/dev/null || true
prints '' ls -A outside
