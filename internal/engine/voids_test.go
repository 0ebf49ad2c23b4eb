package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/engine"
)

func TestAReceiptFromDuringAResetIsVoidBeforeThatReturns(t *testing.T) {
	var voids engine.Voids
	key, other := engine.ID{Hash: 1}, engine.ID{Hash: 2}
	for range 2 { // The first reset begins before there is any receipt.
		var stamp uint64
		voids.Around(key, func() {
			stamp = voids.Stamp()
			assert.False(t, voids.Valid(key, stamp))
		})
		assert.False(t, voids.Valid(key, stamp))
		assert.True(t, voids.Valid(key, voids.Stamp()))
	}
	voids.Around(key, func() { assert.True(t, voids.Valid(other, 0)) })
}
