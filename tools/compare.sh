#!/bin/sh
# Builds the benchmarks of a commit and of this tree, lets the two take turns, and has
# benchstat compare them. Arguments after the commit go to the benchmarks.
# Each side runs its own benchmarks, so only the rows that have the same name on both are compared.
set -eu
if [ $# = 0 ] || ! git -C "$(dirname "$0")" cat-file -e "$1^{commit}" 2>/dev/null; then
	echo "Name a commit to compare with, as in: make compare BASE=main BENCH='-run Take'" >&2
	exit 2
fi
base=$1
shift
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/library"
git -C .. archive "$base" | tar -x -C "$work/library"
bench=$work/library/tools/bench
[ -d "$bench" ] || bench=$work/library/internal/bench # The first release has them there.
go build -C "$bench" -o "$work/before" .
go build -o "$work/after" ./bench

for _ in $(seq "${TURNS:-4}"); do
	for build in before after; do
		# The first release cannot leave out the peers.
		"$work/$build" -h 2>&1 | grep -q -e '^ *-ours' && ours=-ours || ours=
		"$work/$build" $ours -rounds 3 -raw "$work/turn" "$@" >/dev/null
		cat "$work/turn" >>"$work/$build.txt"
	done
done
go tool benchstat -filter .unit:ns/op "before=$work/before.txt" "after=$work/after.txt"
