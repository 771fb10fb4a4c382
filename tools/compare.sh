#!/bin/sh
# Builds the benchmarks against a commit and against this tree, lets the two take turns, and has
# benchstat compare them. Arguments after the commit go to the benchmarks.
set -eu
base=$1
shift
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir "$work/library"
git -C .. archive "$base" | tar -x -C "$work/library"
cp go.mod go.sum "$work"
go mod edit -replace "$(go -C .. list -m)=$work/library" "$work/go.mod"
go build -mod=mod -modfile "$work/go.mod" -o "$work/before" ./bench
go build -o "$work/after" ./bench

for _ in $(seq "${TURNS:-4}"); do
	for build in before after; do
		"$work/$build" -ours -rounds 3 -raw "$work/turn" "$@" >/dev/null
		cat "$work/turn" >>"$work/$build.txt"
	done
done
go tool benchstat -filter .unit:ns/op "before=$work/before.txt" "after=$work/after.txt"
