package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachNamedFaultStillFindsItsLine(t *testing.T) {
	t.Chdir("../..")
	for _, f := range faults {
		assert.NotPanics(t, func() { f.apply() }, f.name)
	}
}
