#!/bin/sh
# Builds the benchmarks of a commit and of this tree, lets the two take turns, and has
# benchstat compare them. Arguments after the commit go to the benchmarks.
set -eu
base=$1
shift
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/library"
git -C .. archive "$base" | tar -x -C "$work/library"
go build -C "$work/library/tools" -o "$work/before" ./bench
go build -o "$work/after" ./bench

for _ in $(seq "${TURNS:-4}"); do
	for build in before after; do
		"$work/$build" -ours -rounds 3 -raw "$work/turn" "$@" >/dev/null
		cat "$work/turn" >>"$work/$build.txt"
	done
done
go tool benchstat -filter .unit:ns/op "before=$work/before.txt" "after=$work/after.txt"
