package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var spellings = map[rate][]string{
	{100, time.Minute}: {
		"100/minute", "100 / min", "100 per Minute", "100/m", " 100/MIN ", "100/60s", "100/1 minute",
		"100 requests per minute", "100 req/min", "100r/m", "100 a minute", "100\u00a0/\tmins", "0100/1m0s",
		"100.0/m",
	},
	{5, 15 * time.Minute}:   {"5/15m", "5 per 15 minutes", "5 every 15 Min", "5/900 s"},
	{10_000, calendarMonth}: {"10000/month", "10_000/mo", "10k per Month", "10K/1 month"},
	{1, 90 * time.Minute}:   {"1/1h30m", "1/1 hour 30 minutes"},
	{0, time.Hour}:          {"0/h", "0 an hour", "0/HR"},
	{2, time.Second / 2}:    {"2/500ms"},
	{7, 14 * day}:           {"7/2w", "7/14 days"},
	{maxCount, maxSpan}:     {"1000000000000/366d"},
}

func TestRateSpellings(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range texts {
			got, err := parseRate(text)
			require.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
}

var badRates = map[string][]string{
	"thousands or decimals": {"1,000/m", "1.000/m", "1 000/m", "1'000/m", "0.5/s", "1/1.5h"},
	"a minute or a month":   {"10/M", "5/15M"},
	"then / or per":         {"100", "fast", "100/", "100 minute"},
	"in digits":             {"-1/s", "+1/s", "/s", "1e3/s", "1M/month", "0x10/s", "१/s"},
	"at most 10^12":         {"1000000000001/s", "99999999999999999999/s", "9999999999k/s"},
	"the units are":         {"1/fortnight", "1/60", "1/s/s", "1/-1s", "1/hour minute", "1/ss", "1/year"},
	"at most 366 days":      {"1/0s", "1/367d", "1/366d1s", "1/99999999999999999999s", "1/9223372036854775807h"},
	"months differ":         {"1/2 months", "1/1mo1d"},
	"longer unit":           {"1/30m1h", "1/1s1s"},
}

func TestBadRatesNameTheCause(t *testing.T) {
	for cause, texts := range badRates {
		for _, text := range texts {
			_, err := parseRate(text)
			assert.ErrorContains(t, err, cause, text)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, texts := range spellings {
		f.Add(texts[0])
	}
	for _, texts := range badRates {
		f.Add(texts[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseRate(text)
		if err != nil {
			return
		}
		assert.True(t, r.quota >= 0 && r.quota <= maxCount)
		assert.True(t, r.window == calendarMonth || r.window > 0 && r.window <= maxSpan)
		again, err := parseRate(r.String())
		require.NoError(t, err)
		assert.Equal(t, r, again)
	})
}
