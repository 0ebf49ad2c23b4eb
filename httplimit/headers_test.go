package httplimit_test

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

// quotaHeaders returns Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit and -Remaining, with "-" for none.
func quotaHeaders(h http.Header) string {
	var fields []string
	for _, name := range []string{"Retry-After", "RateLimit", "RateLimit-Policy", "X-RateLimit-Limit", "X-RateLimit-Remaining"} {
		if values := h.Values(name); len(values) > 0 {
			fields = append(fields, strings.Join(values, ","))
		} else {
			fields = append(fields, "-")
		}
	}
	return strings.Join(fields, " ")
}

func TestHeadersOfEachRule(t *testing.T) {
	for rule, want := range map[string]string{
		"token-bucket 30/m":                    `- "30/60s";r=29;t=2 "30/60s";q=30;w=60 30 29`,
		"token-bucket 1/s burst=5":             `- "1/1s";r=4;t=1 "1/1s";q=1;w=1 5 4`,
		"token-bucket 10/100ms":                `- "100/1s";r=9;t=1 "100/1s";q=100;w=1 10 9`,
		"token-bucket 10/1300ms":               `- "15/2s";r=9;t=1 "15/2s";q=15;w=2 10 9`,
		"leaky-bucket 1/s capacity=3":          `- "1/1s";r=2;t=1 "1/1s";q=1;w=1 3 2`,
		"fixed-window 5/m":                     `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`,
		"sliding-window 5/m":                   `- "5/60s";r=4;t=61 "5/60s";q=5;w=60 5 4`,
		"sliding-log 5/m":                      `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`,
		"weighted-window 5/m":                  `- "5/60s";r=4;t=120 "5/60s";q=5;w=60 5 4`,
		"token-bucket 10/s; fixed-window 3/1h": `- "3/3600s";r=2;t=3600 "3/3600s";q=3;w=3600 3 2`,
		"leaky-bucket 1000/h":                  `- "1000/3600s";r=8;t=4 "1000/3600s";q=1000;w=3600 9 8`,
		"unlimited":                            `- - - - -`,
		"blocked":                              `- "0/1s";r=0 "0/1s";q=0;w=1 0 0`,
	} {
		assert.Equal(t, want, quotaHeaders(limited(t, admittest.Frozen(t, rule)).get("/").header), rule)
	}
}

func TestEveryKindInTheTableHasHeaders(t *testing.T) {
	for _, kind := range spec.Kinds() {
		if !kind.Stateless() {
			rule := spec.Spec{Kind: kind, Limit: 5, Per: time.Minute}.Rule().String()
			assert.Equal(t, `"5/60s";q=5;w=60`, limited(t, admittest.Frozen(t, rule)).get("/").header.Get("RateLimit-Policy"), rule)
		}
	}
}

func TestTheWaitIsUntilTheNamedLimitHasMore(t *testing.T) {
	s := limited(t, admittest.Frozen(t, "token-bucket 10/s; fixed-window 1000/day"))
	require.Equal(t, 9, s.passes(9, "/"))
	assert.Equal(t, `"10/1s";r=0;t=1`, s.get("/").header.Get("RateLimit"))

	s = limited(t, admittest.Frozen(t, "token-bucket 10/m"), httplimit.WithLimit(admittest.Frozen(t, "fixed-window 1000/day"), httplimit.ByAddress()))
	require.Equal(t, 9, s.passes(9, "/"))
	assert.Equal(t, `"10/60s";r=0;t=6`, s.get("/").header.Get("RateLimit"))
}

func TestAClientThatObeysTheHeadersIsNeverRefusedAndGetsItsRate(t *testing.T) {
	for _, rule := range []string{
		"token-bucket 10/m", "leaky-bucket 10/m capacity=1", "leaky-bucket 10/m", "fixed-window 10/m", "sliding-window 10/m", "sliding-log 10/m",
		"token-bucket 10/m; fixed-window 1000/day",
	} {
		synctest.Test(t, func(t *testing.T) {
			handler, start := httplimit.Middleware(admittest.Store(t, rule))(ok), time.Now()
			for range 100 {
				got := record(t.Context(), handler)
				require.Equal(t, http.StatusOK, got.Code, rule)
				if _, seconds, spent := strings.Cut(got.Header().Get("RateLimit"), ";r=0;t="); spent {
					time.Sleep(time.Duration(sluice.Must(strconv.Atoi(seconds))) * time.Second)
				}
			}
			assert.LessOrEqual(t, time.Since(start), 11*time.Minute, rule)
		})
	}
}

func TestLimitsInDifferentUnitsAreNotMixed(t *testing.T) {
	s := limited(t, admittest.Frozen(t, "fixed-window 5/m"),
		httplimit.WithLimitAndCost(admittest.Frozen(t, "fixed-window 2500/h"), httplimit.ByAddress(), func(*http.Request) int64 { return 1000 }))
	assert.Equal(t, `"2500/3600s";r=1500;t=3600`, s.get("/").header.Get("RateLimit"), "it has room for one more request, and the other for four")
	s.get("/")
	assert.Equal(t, `3600 "2500/3600s";r=500;t=3600 "2500/3600s";q=2500;w=3600 2500 500`, quotaHeaders(s.get("/").header))
}

func TestOfTwoSpentLimitsTheLongerWaitIsReported(t *testing.T) {
	const short, long = "fixed-window 1/m", "fixed-window 1/h"
	for first, second := range map[string]string{short: long, long: short} {
		together := limited(t, admittest.Frozen(t, first), httplimit.WithLimit(admittest.Frozen(t, second), httplimit.ByAddress()))
		stacked := serve(t, httplimit.Middleware(admittest.Frozen(t, first))(httplimit.Middleware(admittest.Frozen(t, second))(ok)))
		assert.Equal(t, `"1/3600s";r=0;t=3600`, together.get("/").header.Get("RateLimit"))
		assert.Equal(t, `"1/3600s";r=0;t=3600`, stacked.get("/").header.Get("RateLimit"))
	}
}

func TestAGlobalLimitBesideOthersShowsOnlyInRetryAfter(t *testing.T) {
	const own, shared = "fixed-window 5/m", "fixed-window 1/h"
	global := func() func(http.Handler) http.Handler {
		return httplimit.Middleware(admittest.Frozen(t, shared), httplimit.WithKey(httplimit.Global()))
	}
	beside := func() httplimit.Option { return httplimit.WithLimit(admittest.Frozen(t, shared), httplimit.Global()) }

	s := limited(t, admittest.Frozen(t, own), beside())
	assert.Equal(t, `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`, quotaHeaders(s.get("/").header))
	assert.Equal(t, `3600 "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`, quotaHeaders(s.get("/").header))

	s = limited(t, admittest.Frozen(t, "unlimited"), beside())
	assert.Equal(t, `- - - - -`, quotaHeaders(s.get("/").header))
	assert.Equal(t, `3600 - - - -`, quotaHeaders(s.get("/").header))

	s = serve(t, httplimit.Middleware(admittest.Frozen(t, own))(global()(ok)))
	assert.Equal(t, `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`, quotaHeaders(s.get("/").header))
	assert.Equal(t, `3600 "5/60s";r=3;t=60 "5/60s";q=5;w=60 5 3`, quotaHeaders(s.get("/").header))

	s = serve(t, global()(httplimit.Middleware(admittest.Frozen(t, own))(ok)))
	assert.Equal(t, `- "5/60s";r=4;t=60 "5/60s";q=5;w=60 5 4`, quotaHeaders(s.get("/").header))

	alone := serve(t, global()(ok)).get("/").header
	assert.Equal(t, `- "1/3600s";r=0;t=3600 "1/3600s";q=1;w=3600 1 0`, quotaHeaders(alone))
	assert.NotContains(t, alone, "Ratelimit-Global")
}

func TestARefusalIsNotCached(t *testing.T) {
	custom := httplimit.WithRefusalHandler(func(w http.ResponseWriter, _ *http.Request, _ sluice.Decision) { w.WriteHeader(http.StatusForbidden) })
	for status, limit := range map[int]func(http.Handler) http.Handler{
		http.StatusTooManyRequests:    httplimit.Middleware(admittest.Frozen(t, "blocked")),
		http.StatusForbidden:          httplimit.Middleware(admittest.Frozen(t, "blocked"), custom),
		http.StatusServiceUnavailable: httplimit.Middleware(&admittest.Stub{Err: admittest.ErrSecret}, httplimit.WithLogger(new(admittest.Log).Logger())),
	} {
		got := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "public, max-age=60")
			w.Header().Set("CDN-Cache-Control", "max-age=60")
			limit(ok).ServeHTTP(w, r)
		})).get("/")
		require.Equal(t, status, got.status)
		assert.Equal(t, []string{"no-store"}, got.header.Values("Cache-Control"), status)
		assert.Empty(t, got.header.Values("CDN-Cache-Control"), status)
	}
	assert.Empty(t, limited(t, admittest.Allowing()).get("/").header.Values("Cache-Control"))
}

func TestARefusalReportsTheRealWaitRoundedUp(t *testing.T) {
	for rule, want := range map[string]string{
		"token-bucket 1/900ms burst=3":  `1 "1/1s";r=0;t=1 "1/1s";q=1;w=1 3 0`,
		"token-bucket 1/1900ms burst=3": `2 "1/2s";r=0;t=2 "1/2s";q=1;w=2 3 0`,
		"token-bucket 1/2s burst=3":     `2 "1/2s";r=0;t=2 "1/2s";q=1;w=2 3 0`,
	} {
		s := limited(t, admittest.Frozen(t, rule))
		require.Equal(t, 3, s.passes(3, "/"))
		got := s.get("/")
		assert.Equal(t, http.StatusTooManyRequests, got.status)
		assert.Equal(t, want, quotaHeaders(got.header), rule)
		assert.Equal(t, "Too Many Requests\n", got.body)
		assert.Equal(t, "text/plain; charset=utf-8", got.header.Get("Content-Type"))
	}
}

func TestARequestThatCanNeverFitHasNoRetryAfter(t *testing.T) {
	for _, cost := range []int64{4, math.MaxInt64, -1} {
		got := limited(t, admittest.Frozen(t, "token-bucket 3/s"), httplimit.WithCost(func(*http.Request) int64 { return cost })).get("/")
		assert.Equal(t, http.StatusTooManyRequests, got.status)
		assert.Equal(t, `- "3/1s";r=3 "3/1s";q=3;w=1 3 3`, quotaHeaders(got.header))
		assert.Empty(t, got.header.Values("X-RateLimit-Reset"))
	}
}

func resetOf(t *testing.T, handler http.Handler) int64 {
	t.Helper()
	reset, err := strconv.ParseInt(record(t.Context(), handler).Header().Get("X-RateLimit-Reset"), 10, 64)
	require.NoError(t, err)
	return reset
}

func TestResetIsUnixSecondsRoundedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().Unix()
		handler := httplimit.Middleware(admittest.Store(t, "token-bucket 1/10s burst=2"))(ok)
		assert.Equal(t, start+10, resetOf(t, handler))
		assert.Equal(t, start+10, resetOf(t, handler), "it is when there is more, not when all is back")
		assert.Equal(t, start+10, resetOf(t, handler), "on a refusal it is when to retry")
		time.Sleep(100*time.Second + time.Millisecond)
		assert.Equal(t, start+111, resetOf(t, handler))
	})
}

func TestResetOfAFixedWindowIsItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		end := time.Now().Truncate(time.Hour).Add(time.Hour).Unix()
		slowHook := httplimit.WithDecisionHook(func(*http.Request, sluice.Decision) { time.Sleep(130 * time.Millisecond) })
		handler := httplimit.Middleware(admittest.Store(t, "fixed-window 10/h"), slowHook)(ok)
		for range 20 {
			assert.Equal(t, end, resetOf(t, handler))
		}
	})
}

func TestAnInvalidDecisionFromAnotherStoreGivesValidHeaders(t *testing.T) {
	const most = "999999999999999"
	for want, decision := range map[string]sluice.Decision{
		`- "` + most + `/1s";r=` + most + `;t=0 "` + most + `/1s";q=` + most + `;w=1 9223372036854775807 ` + most: {
			Allowed: true, Remaining: math.MaxInt64, Rule: sluice.FixedWindow{Limit: math.MaxInt64, Per: 1},
		},
		`1 "1/1s";r=0;t=1 "1/1s";q=1;w=1 1 0`: {Remaining: -5, Rule: sluice.FixedWindow{Limit: 1, Per: time.Second}},
		`- - - - -`:                           {Allowed: true, Rule: sluice.FixedWindow{}},
		`2 - - - -`:                           {RetryAfter: 2 * time.Second, Rule: sluice.All{sluice.Blocked{}}},
		`- "2/9s";r=0;t=9 "2/9s";q=2;w=9 2 0`: {Allowed: true, ResetAfter: 9 * time.Second, Rule: sluice.FixedWindow{Limit: 2, Per: 9 * time.Second}},
		`3 - - - -`:                           {RetryAfter: 3 * time.Second},
	} {
		assert.Equal(t, want, quotaHeaders(limited(t, &admittest.Stub{Decision: decision}).get("/").header))
	}
}

func TestHeadersCanBeTurnedOff(t *testing.T) {
	for headers, want := range map[httplimit.Headers][2]string{
		httplimit.NoHeaders:       {`- - - - -`, `1 - - - -`},
		httplimit.LegacyHeaders:   {`- - - 1 0`, `1 - - 1 0`},
		httplimit.StandardHeaders: {`- "1/1s";r=0;t=1 "1/1s";q=1;w=1 - -`, `1 "1/1s";r=0;t=1 "1/1s";q=1;w=1 - -`},
	} {
		s := limited(t, admittest.Frozen(t, "token-bucket 1/s"), httplimit.WithHeaders(headers))
		assert.Equal(t, want, [2]string{quotaHeaders(s.get("/").header), quotaHeaders(s.get("/").header)})
	}
}

func TestStackedMiddlewaresReportTheTightest(t *testing.T) {
	const tight, loose = "token-bucket 2/m", "token-bucket 100/s"
	stack := func(outer, inner string, outerHeaders, innerHeaders httplimit.Headers) *site {
		return serve(t, httplimit.Middleware(admittest.Frozen(t, outer), httplimit.WithHeaders(outerHeaders))(
			httplimit.Middleware(admittest.Frozen(t, inner), httplimit.WithHeaders(innerHeaders))(ok)))
	}
	for outer, inner := range map[string]string{tight: loose, loose: tight} {
		s := stack(outer, inner, httplimit.AllHeaders, httplimit.AllHeaders)
		assert.Equal(t, `- "2/60s";r=1;t=30 "2/60s";q=2;w=60 2 1`, quotaHeaders(s.get("/").header))
		s.get("/")
		assert.Equal(t, `30 "2/60s";r=0;t=30 "2/60s";q=2;w=60 2 0`, quotaHeaders(s.get("/").header))

		s = stack(outer, inner, httplimit.StandardHeaders, httplimit.StandardHeaders)
		assert.Equal(t, `- "2/60s";r=1;t=30 "2/60s";q=2;w=60 - -`, quotaHeaders(s.get("/").header))
	}

	s := stack(loose, tight, httplimit.AllHeaders, httplimit.NoHeaders)
	assert.Equal(t, `- "100/1s";r=99;t=1 "100/1s";q=100;w=1 100 99`, quotaHeaders(s.get("/").header))
	s.get("/")
	assert.Equal(t, `30 - - - -`, quotaHeaders(s.get("/").header), "a refusal must not say that there is plenty left")

	s = stack(loose, tight, httplimit.AllHeaders, httplimit.LegacyHeaders)
	assert.Equal(t, `- - - 2 1`, quotaHeaders(s.get("/").header), "the families must not disagree")
}

func TestAHandlerCanEditTheHeadersOfItsOwnResponseOnly(t *testing.T) {
	s := serve(t, httplimit.Middleware(admittest.Frozen(t, "fixed-window 5/m"))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("RateLimit", `"own";r=9`)
		w.Header().Values("X-RateLimit-Limit")[0] += "0"
	})))
	s.get("/")
	assert.Equal(t, `- "5/60s";r=3;t=60,"own";r=9 "5/60s";q=5;w=60 50 3`, quotaHeaders(s.get("/").header))
}

func TestEachOfManyRulesGetsItsOwnPolicy(t *testing.T) {
	store := &admittest.Stub{}
	handler := httplimit.Middleware(store)(ok)
	for i := range 2000 {
		limit := i/2%100 + 1
		store.Decision = sluice.Decision{Allowed: true, Rule: sluice.FixedWindow{Limit: int64(limit), Per: time.Minute}}
		require.Equal(t, strconv.Itoa(limit), record(t.Context(), handler).Header().Get("X-RateLimit-Limit"))
	}
}

func TestTheHeadersTakeOneAllocation(t *testing.T) {
	allocations := func(headers httplimit.Headers) float64 {
		handler := httplimit.Middleware(admittest.Frozen(t, "fixed-window 1000/m"), httplimit.WithHeaders(headers))(ok)
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", http.NoBody)
		return testing.AllocsPerRun(100, func() {
			clear(w.Header())
			handler.ServeHTTP(w, r)
		})
	}
	assert.Zero(t, allocations(httplimit.NoHeaders))
	assert.LessOrEqual(t, allocations(httplimit.AllHeaders), 1.0)
}
