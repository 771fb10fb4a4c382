#!/bin/sh
# Replays a policy on a made-up day of traffic, and writes the report to the given file or to report.html.
set -eu
page=${1:-report.html}
case $page in /*) ;; *) page=$PWD/$page ;; esac
cd "$(dirname "$0")/../internal/samplelog"
go run -C ../../tools ./samplelog -caddy | go run ../../cmd/ratelimit replay -policy policy.yaml -html "$page"
echo
echo "The page is $page"
