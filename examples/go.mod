module github.com/ratelimit/ratelimit/examples

go 1.26.0

require github.com/ratelimit/ratelimit v0.0.0

replace github.com/ratelimit/ratelimit => ..
