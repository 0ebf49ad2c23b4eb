// Package sluice limits rates. On a limiter or a known key, a decision allocates nothing, and takes no lock
// unless the rule is a [SlidingLog].
//
// Choose a [Rule], and put it in one of three places:
//
//   - a [Limiter], for one limit that everybody shares;
//   - a [Keyed], for the same limit on each of many keys;
//   - a [Registry], for a different limit on each key.
//
// All three have the same verbs. Allow says yes or no. Take also says how much is left and when to
// retry. Wait blocks until the answer is yes. Peek asks without charging, and [TakeWithReceipt] is for a cost
// that is known only afterwards. None of them needs closing.
//
// A [TokenBucket] is the usual choice, but it does not cap what passes in one period: it starts full, so 17 per 30 s
// passes 33 in the first 30 s. For a number that must never be passed, use [SlidingWindow] or [SlidingLog].
//
// Middleware and service code take a [Store], so that memory and Redis swap freely. See the packages
// httplimit, grpclimit, promlimit and redislimit.
package sluice
