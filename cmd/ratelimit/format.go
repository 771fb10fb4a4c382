package main

// This file declares the flags that say how to read a log.

import (
	"errors"
	"flag"
	"time"

	"github.com/ratelimit/ratelimit/internal/accesslog"
)

const logsUsage = `
A LOG is in the common or combined format, or JSON lines from Caddy, nginx,
Traefik or log/slog. It may be gzipped. Without one, or for -, standard input
is read. Several are merged by time.

A field of JSON is a name, with dots for nesting: request.headers.X-Plan.
A field of the combined format is "user", a number (10 is the first after the
user agent), or the key of a key=value after those.
`

func declareFormat(flags *flag.FlagSet, f *accesslog.Format, reorder *time.Duration) {
	flags.StringVar(&f.Caller, "caller", "", "the `field` that says who is calling (default: count by address)")
	flags.StringVar(&f.Forwarded, "forwarded", "", "the `field` with the proxy's header, such as X-Forwarded-For")
	flags.StringVar(&f.Address, "address", "", "the `field` with the address that connected, if it is not a usual one")
	flags.StringVar(&f.Time, "time", "", "the `field` with the time, if it is not a usual one")
	flags.StringVar(&f.Method, "method", "", "the JSON `field` with the method, if it is not a usual one")
	flags.StringVar(&f.Path, "path", "", "the JSON `field` with the path or the request line, if it is not a usual one")
	flags.StringVar(&f.Host, "host", "", "the `field` with the Host header, if it is not a usual one")
	flags.StringVar(&f.Status, "status", "", "the `field` with the status, if it is not a usual one")
	flags.StringVar(&f.Duration, "duration", "", "the `field` with the request's duration, if it is not a usual one")
	flags.Func("duration-unit", "the `unit` of a duration that is only a number: s, ms, us or ns", func(unit string) error {
		f.DurationUnit = map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond}[unit]
		if f.DurationUnit == 0 {
			return errors.New("expected s, ms, us or ns")
		}
		return nil
	})
	flags.Func("stamp", "the `moment` of a request that the log's time is: start, as for Apache, or end (default: end, but start for Traefik's JSON)",
		func(moment string) error {
			f.Stamp = accesslog.Stamp(moment)
			if f.Stamp != accesslog.Start && f.Stamp != accesslog.End {
				return errors.New("expected start or end")
			}
			return nil
		})
	*reorder = time.Minute
	flags.Func("reorder", "sort lines that are out of order by up to this `duration` (default 1m)", func(text string) (err error) {
		*reorder, err = time.ParseDuration(text)
		if err != nil || *reorder < 0 {
			return errors.New("expected a duration such as 30s or 5m")
		}
		return nil
	})
}
