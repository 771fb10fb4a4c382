#!/bin/sh
# Runs the tests of the given modules, after fetching the programs that they start.
# Without a program it runs the rest, and says what it left out. In CI that is a failure.
set -eu
cd "$(dirname "$0")/.."
PATH="$PATH:$PWD/.tools/bin"

programs="redis-server valkey-server postgres prometheus nginx caddy chromium curl"
scripts/install.sh $programs || true # What is still missing is listed below.
missing=
for program in $programs git; do
	command -v "$program" >/dev/null || missing="$missing $program"
done

race=-race
if [ "$(go env CGO_ENABLED)" != 1 ] && [ "$(go env GOOS)" != darwin ]; then
	race=
	missing="$missing gcc"
fi
if [ -n "$missing" ] && [ -n "${CI:-}" ]; then
	[ ! -f .tools/install.log ] || tail -n 40 .tools/install.log >&2
	echo "CI needs:$missing" >&2
	exit 1
fi

# Go's cache of results does not notice a new server or a change in a program that a test builds.
flags="$race -count 1 -timeout 30m"
status=0
for module; do
	# The packages of tools take turns, because some keep every CPU busy while others talk to servers.
	[ "$module" = tools ] && turns="-p 1" || turns=
	go test -C "$module" $flags $turns ./... || status=1
done
if command -v valkey-server >/dev/null; then
	echo "On Valkey:"
	REDIS_SERVER=valkey-server go test $flags ./redisstore || status=1
fi

for program in $missing; do
	case $program in
	gcc) echo "Left out: the race detector, which needs gcc or clang." ;;
	*) echo "Left out: the tests that need $program. Put it on the PATH, or link it into .tools/bin." ;;
	esac
done
if ! git cat-file -e '4365e28^{commit}' 2>/dev/null; then
	echo "Left out: the tests against the first release, which need commit 4365e28. Use a full git clone."
fi
exit $status
