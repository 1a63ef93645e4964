# One file as Windows saves it, in each of its encodings.
printf '\xef\xbb\xbf# note\r\nA=one two\r\n\r\nB=$A "caf\xc3\xa9"\r\nC=file\r\nMINE\r\n' >bom.env
iconv -f UTF-8 -t UTF-16LE bom.env >utf16.env
export MINE=passed
show='echo "$A|$B|$C|$MINE|$FROM_PROFILE"'
box=$(create plain --env-file bom.env --env C=flag)
prints 'one two|$A "café"|flag|passed|a b' sandfleet exec "$box" -- sh -c "$show"
prints 'one two|$A "café"|file|passed|own' sandfleet exec "$box" --env-file utf16.env -e FROM_PROFILE=own -- sh -c "$show"
echo A=piped | prints piped sandfleet exec "$box" --env-file - -- sh -c 'echo $A'

for bad in 'export A=hunter2' 'hunter2' '=hunter2' 'A=hunter2\0' 'A=caf\xe9 hunter2'; do
	printf "GOOD=1\n$bad\n" >bad.env
	exits 64 sandfleet create plain --env-file bad.env
	has err 'bad.env: line 2 '
	lacks err hunter2
done
exits 64 sandfleet create plain --env-file missing.env

# A preamble carries secrets and variables, and leaves the rest of the input to the command.
printf '%s\r\n%s\n' '{"env": {"V": "a\nb"}, "secrets": {"one": "1", "two": "2"}, "secrets_base64": {"raw": "Mw=="}}' input |
	prints $'123input\na\nb' sandfleet run plain --preamble -- sh -c 'cd /run/secrets; cat one two raw -; echo "$V"'
printf '{"env": {"V": "own"}}\nrest' | prints 'own rest' sandfleet exec "$box" --preamble -- sh -c 'echo $V $(cat)'
echo '{"secrets": {"late": "x"}}' | exits 64 sandfleet exec "$box" --preamble -- true
echo '{"secret": {"slip": "x"}}' | exits 64 sandfleet run plain --preamble -- true
has err 'unknown field "secret"'

# A path is bytes, not text.
odd=$(printf 'caf\351')
sandfleet exec "$box" -- sh -c 'mkdir "/tmp/$0" && echo content >"/tmp/$0/$0"' "$odd"
sandfleet cp "$box:/tmp/$odd/$odd" .
sandfleet cp "$odd" "$box:/tmp/$odd/back-$odd/"
prints content sandfleet exec "$box" --workdir "/tmp/$odd/back-$odd" -- cat "$odd"
