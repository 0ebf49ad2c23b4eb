package httplimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

// offline answers every request itself.
type offline struct{ sent, idleClosed int }

func (o *offline) RoundTrip(*http.Request) (*http.Response, error) {
	o.sent++
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (o *offline) CloseIdleConnections() { o.idleClosed++ }

func send(ctx context.Context, transport http.RoundTripper, url string, body io.Reader) error {
	response, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPost, url, body))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestTransportPacesEachHostSeparately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		transport := &httplimit.Transport{Store: admittest.Store(t, "token-bucket 1/s"), Base: &offline{}}
		for _, step := range []struct {
			url string
			at  time.Duration
		}{
			{"https://a.example/1", 0},
			{"https://b.example/1", 0},
			{"https://a.example:8443/1", 0},
			{"https://A.example:443/2", time.Second},
			{"http://a.example.:80/3", 2 * time.Second},
		} {
			require.NoError(t, send(t.Context(), transport, step.url, http.NoBody))
			assert.Equal(t, step.at, time.Since(start), step.url)
		}
	})
}

func TestTransportChargesEachRedirect(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/new/", ok)
	s, store := serve(t, mux), admittest.Allowing()
	s.server.Client().Transport = &httplimit.Transport{Store: store}
	assert.Equal(t, http.StatusOK, s.get("/new").status)
	assert.Equal(t, []string{s.Addr().String(), s.Addr().String()}, store.Keys())
}

func TestTransportKeyAndCost(t *testing.T) {
	store := admittest.Frozen(t, "token-bucket 10/h")
	require.NoError(t, send(t.Context(), &httplimit.Transport{
		Store: store, Base: &offline{},
		Key:  func(r *http.Request) string { return r.URL.Path },
		Cost: func(r *http.Request) int64 { return r.ContentLength },
	}, "https://a.example/upload", strings.NewReader("abc")))
	assert.EqualValues(t, 7, admittest.Remaining(t, store, "/upload"))
}

func TestTransportSendsNothingAndClosesTheBodyWhenTheWaitFails(t *testing.T) {
	base := &offline{}
	transport := &httplimit.Transport{Store: admittest.Store(t, "token-bucket 1/day"), Base: base}
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.NoError(t, send(ctx, transport, "https://a.example", http.NoBody))

	body, writer := io.Pipe()
	require.ErrorIs(t, send(ctx, transport, "https://a.example", body), sluice.ErrWouldMissDeadline)
	_, err := writer.Write([]byte("x"))
	require.ErrorIs(t, err, io.ErrClosedPipe)

	require.ErrorContains(t, send(ctx, &httplimit.Transport{Base: base}, "https://a.example", http.NoBody), "nil Store")
	(&http.Client{Transport: transport}).CloseIdleConnections()
	assert.Equal(t, &offline{sent: 1, idleClosed: 1}, base)
}
