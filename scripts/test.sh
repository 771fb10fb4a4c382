#!/bin/sh
# Runs the tests of the given modules, after getting the servers that they start.
# Without a server it runs the rest and says what it left out. In CI that is a failure.
set -eu
cd "$(dirname "$0")/.."
PATH="$PATH:$PWD/.tools/bin"

missing=
for program in redis-server valkey-server postgres prometheus nginx caddy chromium; do
	scripts/install.sh "$program" || missing="$missing $program"
done

race=-race
if [ "$(go env CGO_ENABLED)" != 1 ] && [ "$(go env GOOS)" != darwin ]; then
	race=
	missing="$missing gcc"
fi
if [ -n "$missing" ] && [ -n "${CI:-}" ]; then
	echo "CI needs:$missing" >&2
	exit 1
fi

status=0
for module; do
	go test -C "$module" $race -timeout 30m ./... || status=1
done
if command -v valkey-server >/dev/null; then
	echo "On Valkey:"
	REDIS_SERVER=valkey-server go test $race -timeout 30m ./redisstore || status=1
fi

for program in $missing; do
	case $program in
	gcc) echo "Left out: the race detector, which needs a C compiler. Install gcc or clang." ;;
	prometheus) echo "Left out: the tests on Prometheus. Install it: apt-get install prometheus, or brew install prometheus." ;;
	nginx | caddy) echo "Left out: the tests behind $program. Install it: apt-get install $program, or brew install $program." ;;
	postgres) echo "Left out: the tests on PostgreSQL. Install it: apt-get install postgresql, or conda install -c conda-forge postgresql." ;;
	chromium) echo "Left out: the tests in a browser. Install it: apt-get install chromium, or link yours into .tools/bin." ;;
	*) echo "Left out: the tests on $program. Install it: conda install -c conda-forge $program, or brew install ${program%-server}." ;;
	esac
done
exit $status
