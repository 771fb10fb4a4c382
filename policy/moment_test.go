package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var spellingsOfMoments = map[string][]string{
	"2027-03-01T00:00:00Z": {
		"2027-03-01", "2027-3-1", "2027/03/01", " 1 March 2027", "1 mar 2027", "March 1, 2027", "Mar 1 2027",
		"2027-03-01 UTC", "2027-03-01 12:00 AM", "2027-02-28 19:00 -05:00",
	},
	"2027-03-01T17:00:00Z": {
		"2027-03-01T17:00:00Z", "2027-03-01t17:00:00.000z", "2027-03-01T17:00", "2027-03-01  17:00:00", "2027-03-01 17:00 GMT",
		"2027-03-01T18:00:00+01:00", "2027-03-01 18:00 +0100", "2027-03-01 18:00:00+01", "2027-03-01 22:30 UTC+05:30",
		"2027-03-01 9:00 -08", "March 1, 2027, 5:00 pm", "1 March 2027 at 17:00", "2027-03-01\u00a017:00",
	},
}

func TestSpellingsOfAMoment(t *testing.T) {
	for want, spellings := range spellingsOfMoments {
		for _, text := range spellings {
			got, err := parseMoment(text)
			assert.NoError(t, err, text)
			assert.Equal(t, want, got.Format(time.RFC3339Nano), text)
		}
	}
	for _, text := range []string{
		"01/03/2027", "1.3.2027", "27-03-01", "2027-02-30", "2027-03-01 25:00", "2027-03-01 18:00 CET", "2027-03-01 18",
		"2027-03-01 18:00 +1:0", "2027-03", "2027", "1803859200", "tomorrow", "1h", "18:00", "0001-01-01T00:00:00Z",
	} {
		_, err := parseMoment(text)
		assert.Error(t, err, text)
	}
}

func FuzzParseMoment(f *testing.F) {
	for _, spellings := range spellingsOfMoments {
		for _, text := range spellings {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		moment, err := parseMoment(text)
		if err != nil || moment.Year() <= 1970 || moment.Year() > 9999 { // An offset can cross the bounds.
			return
		}
		again, err := parseMoment(moment.Format(time.RFC3339Nano))
		require.NoError(t, err)
		require.Equal(t, moment, again)
	})
}
