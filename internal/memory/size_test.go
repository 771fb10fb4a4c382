package memory

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheAccountCoversTheTypes(t *testing.T) {
	assert.LessOrEqual(t, int(reflect.TypeFor[slot]().Size()), slotBytes)
	assert.LessOrEqual(t, int(reflect.TypeFor[record]().Size()), recordBytes)
	assert.LessOrEqual(t, int(reflect.TypeFor[segment]().Size()), segmentBytes)
	assert.LessOrEqual(t, int(reflect.TypeFor[ledger]().Size()), ledgerBytes-48, "the rest is for its entry in the map")
}
