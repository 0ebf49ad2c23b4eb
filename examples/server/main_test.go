package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestTheServerLimitsAndCounts(t *testing.T) {
	handler, err := newHandler("token-bucket 1/h")
	require.NoError(t, err)
	assert.HTTPBodyContains(t, handler.ServeHTTP, http.MethodGet, "/", nil, "hello")
	assert.HTTPStatusCode(t, handler.ServeHTTP, http.MethodGet, "/", nil, http.StatusTooManyRequests)
	assert.HTTPBodyContains(t, handler.ServeHTTP, http.MethodGet, "/metrics", nil, `sluice_decisions_total{limiter="example",result="refused"} 1`)

	_, err = newHandler("100/s")
	require.ErrorIs(t, err, sluice.ErrInvalidRule)
}
