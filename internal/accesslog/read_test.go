package accesslog

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// logAt returns a log with a line at each of so many seconds after noon.
func logAt(seconds ...int) string {
	var log strings.Builder
	for _, s := range seconds {
		at := time.Unix(int64(s), noon).UTC().Format(commonLayout)
		fmt.Fprintf(&log, "192.0.2.1 - - [%s] \"GET /%d HTTP/1.1\" 200 5\n", at, s)
	}
	return log.String()
}

func readSeconds(logs ...string) (seconds []int, summary Summary, err error) {
	var sources []Source
	for i, log := range logs {
		sources = append(sources, Source{fmt.Sprint("log", i), strings.NewReader(log)})
	}
	summary, err = Read(sources, Format{}, time.Minute, func(e *Entry) { seconds = append(seconds, int((e.At-noon)/1e9)) })
	return seconds, summary, err
}

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func TestReadsALogHoweverItWasSaved(t *testing.T) {
	log := logAt(1, 2)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"gzip":               gzipped(t, log),
		"two gzips in a row": gzipped(t, logAt(1)) + gzipped(t, logAt(2)),
		"CRLF":               strings.ReplaceAll(log, "\n", "\r\n\r\n"),
		"no last line break": strings.TrimSpace(log),
		"a byte-order mark":  "\uFEFF" + log,
		"UTF-16":             wide,
		"truncated in place": "\x00\x00\x00" + log,
	} {
		seconds, summary, err := readSeconds(saved)
		assert.NoError(t, err, name)
		assert.Equal(t, []int{1, 2}, seconds, name)
		assert.Zero(t, summary.Skipped, name)
	}
}

func TestMergesAndSortsWithinTheBound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var logs []string
	var all []int
	for range 4 {
		seconds := make([]int, 1500)
		for i := range seconds {
			seconds[i] = i/3 - random.IntN(61)
		}
		logs, all = append(logs, logAt(seconds...)), append(all, seconds...)
	}
	seconds, summary, err := readSeconds(logs...)
	require.NoError(t, err)
	assert.Equal(t, slices.Sorted(slices.Values(all)), seconds)
	assert.Zero(t, summary.Late)
}

func TestALateLineComesAtTheTimeThatTheLogHasReached(t *testing.T) {
	seconds, summary, err := readSeconds(logAt(100, 100, 40, 39, 101))
	require.NoError(t, err)
	assert.Equal(t, []int{40, 100, 100, 100, 101}, seconds)
	assert.EqualValues(t, 1, summary.Late)
}

func TestOneWrongDateMakesNoOtherLineLate(t *testing.T) {
	seconds, summary, err := readSeconds(logAt(1, 1e8, 3, 2, 500))
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2, 3, 500, 1e8}, seconds)
	assert.Zero(t, summary.Late)
}

func TestASorterIsBoundedInBytesToo(t *testing.T) {
	s := sorter{bound: time.Minute}
	for range 1000 {
		s.add(&Entry{At: noon, size: 1 << 20})
		for s.hasDue() {
			s.take()
		}
	}
	assert.Len(t, s.held, maxHeldBytes>>20)
	assert.True(t, s.add(&Entry{At: noon - 1}))
}

func TestCountsSkippedLinesAndNamesTheFirst(t *testing.T) {
	seconds, summary, err := readSeconds(logAt(1)+"\nsecret\n{\n", strings.Repeat("x\n", 10)+logAt(2))
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2}, seconds)
	assert.EqualValues(t, 12, summary.Skipped)
	require.Len(t, summary.FirstSkipped, maxExamples)
	assert.Equal(t, []Skip{{"log0", 3, errFormat.Error()}, {"log0", 4, errJSON.Error()}, {"log1", 1, errFormat.Error()}}, summary.FirstSkipped[:3])
}

func TestALogThatCannotBeReadIsAnError(t *testing.T) {
	packed := gzipped(t, logAt(1, 2, 3))
	for log, want := range map[string]string{
		"\na,b\n":               "log1 has no readable line (line 2: it is not in",
		"{":                     "Expected the common or combined log format, or JSON lines from Caddy",
		packed[:len(packed)-10]: "log1: unexpected EOF",
		packed[:3]:              "log1: unexpected EOF",
	} {
		_, _, err := readSeconds(logAt(1), log)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnEmptyLogIsAnErrorOnlyIfAllAre(t *testing.T) {
	for _, empty := range []string{"", "\n", gzipped(t, "")} {
		seconds, _, err := readSeconds(empty, logAt(1, 2), empty)
		require.NoError(t, err)
		assert.Equal(t, []int{1, 2}, seconds)

		_, _, err = readSeconds(empty)
		assert.ErrorContains(t, err, "log0 is empty. Expected the common")
		_, _, err = readSeconds(empty, empty)
		assert.ErrorContains(t, err, "all 2 logs are empty. Expected the common")
	}
}

// Whatever lies between two good lines, both are read, and every other line that has text is read or skipped.
func FuzzLines(f *testing.F) {
	f.Add("a\r\n\n \n\x00\x00{\n", false)
	f.Add(logAt(500, 3)+"\xff\xfe", true)
	f.Fuzz(func(t *testing.T, middle string, isOverlong bool) {
		if isOverlong {
			middle += strings.Repeat("x", maxLineBytes)
		}
		log := logAt(1) + middle + "\n" + logAt(2)
		lines := 0
		for line := range strings.Lines(log) {
			if strings.TrimSpace(strings.TrimLeft(line, "\x00")) != "" {
				lines++
			}
		}
		seconds, summary, err := readSeconds(log)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, len(seconds), 2)
		assert.Equal(t, lines, len(seconds)+int(summary.Skipped))
		assert.True(t, slices.IsSorted(seconds))
	})
}

func TestAnOverlongLineIsNotHeld(t *testing.T) {
	const length = 32 << 20
	log := logAt(1) + strings.Repeat("x", length) + "\n" + logAt(2) + "x"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	seconds, summary, err := readSeconds(log)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2}, seconds)
	assert.Equal(t, []Skip{{"log0", 2, errTooLong.Error()}, {"log0", 4, errFormat.Error()}}, summary.FirstSkipped)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(length/16))
}

func TestALaterLogIsNotReadBeforeItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		later := strings.NewReader(strings.Repeat(logAt(1000), 3000))
		sources := []Source{{"later", later}, {"earlier", strings.NewReader(logAt(1, 2, 3))}}
		_, err := Read(sources, Format{}, time.Minute, func(e *Entry) {
			if e.Path == "/3" {
				synctest.Wait()
				assert.Greater(t, int64(later.Len()), later.Size()/2)
			}
		})
		require.NoError(t, err)
		assert.Zero(t, later.Len())
	})
}
