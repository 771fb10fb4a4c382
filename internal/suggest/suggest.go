// Package suggest proposes a policy from access logs. It reads them three times: to find the routes
// that need a limit of their own, to measure the clients' peaks, and to replay its proposal.
package suggest

import (
	"time"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/replay"
)

// Passes is how many times the logs are read.
const Passes = 3

// Config says how to read the logs, and what to propose.
type Config struct {
	Format  accesslog.Format
	Reorder time.Duration
	// Short and Long are the windows, in whole seconds.
	Short, Long time.Duration
	// Share is the part of the clients that the limits may touch.
	Share float64
}

// Logs calls read with the logs, from their start.
type Logs func(read func([]accesslog.Source) error) error

// Policy returns the text of a policy file, with comments that give its reasons and its effect.
func Policy(logs Logs, config Config) (string, error) {
	routes := newSurvey()
	if err := config.eachRequest(logs, routes.add); err != nil {
		return "", err
	}
	p, err := newProposal(config, routes.findings())
	if err != nil {
		return "", err
	}
	meter := newMeter(p)
	if err := config.eachRequest(logs, meter.add); err != nil {
		return "", err
	}
	p.chooseQuotas(meter)

	var effect *replay.Report
	err = logs(func(sources []accesslog.Source) (err error) {
		effect, err = replay.Run(sources, replay.Config{Policy: fileName, FS: p.files(), Format: config.Format, Reorder: config.Reorder})
		return err
	})
	if err != nil {
		return "", err
	}
	return p.preamble(effect) + p.body(), nil
}

// eachRequest calls use with the logs' requests in order. A request is valid only during the call.
func (c *Config) eachRequest(logs Logs, use func(*replay.Request)) error {
	proxies := replay.NewProxies()
	if c.Format.Forwarded != "" {
		proxies = replay.NewProxies(replay.OneProxy)
	}
	var r replay.Request
	return logs(func(sources []accesslog.Source) error {
		_, err := accesslog.Read(sources, c.Format, c.Reorder, func(e *accesslog.Entry) {
			r.Set(e, proxies)
			use(&r)
		})
		return err
	})
}
