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
}
