chmod 755 .
as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --init-groups "${@:2}"; }

for outsider in eve pat; do
	exits 77 as $outsider sandfleet run plain -- true
	has err access.group
	exits 77 as $outsider sandfleet ps
done

box=$(as ann sandfleet create plain --name shared | tee -a .created)
prints ann as ann sandfleet exec shared -- echo ann

# Another caller can neither see nor touch it, and may use the same name.
prints '' as bob sandfleet ps --quiet
for target in "$box" shared; do
	exits 125 as bob sandfleet exec "$target" -- true
	has err 'you have no sandbox'
	exits 125 as bob sandfleet cp "$target:/etc/passwd" -
	exits 125 as bob sandfleet evidence "$target"
	exits 125 as bob sandfleet kill "$target"
done
as bob sandfleet create plain --name shared >>.created
exits 125 sandfleet exec shared -- true
has err 'several users'
prints root sandfleet exec "$box" -- echo root
prints shared as ann sh -c 'sandfleet __complete exec sh 2>/dev/null | head -n 1'
prints plain as ann sh -c 'sandfleet __complete run pl 2>/dev/null | head -n 1'

# Paths are opened with the caller's rights.
echo private >private && chmod 600 private
exits 125 as ann sandfleet run plain --secret s=private -- true
has err 'permission denied'
exits 125 as ann sandfleet cp private shared:/tmp
has err 'permission denied'
exits 125 as ann sandfleet cp shared:/etc/passwd made
exits 125 as ann sandfleet exec shared --result-file made -- true
[ ! -e made ]

as ann sandfleet kill --all
exits 0 as bob sandfleet exec shared -- true
exits 0 as ann sandfleet evidence "$box"
exits 125 as bob sandfleet evidence "$box"
