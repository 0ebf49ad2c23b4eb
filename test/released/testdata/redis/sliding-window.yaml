# A SlidingWindow with charges in three slots.
name: "api"
key: "customer-42"
rule: sliding-window 10/12h slots=12
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 05 0100 0c00 00000060d71d2442 0000000000002440 0000000000002440 # kind 5, scale 1, slots 12, per 43200000000, limit 10, capacity 10
  - 0334db33 00e41ce8ae211943 # stamp, seen Jan 15 11:43:00
  - 0000000000000000 00000000 03000000 03000000 # base 0, first 0, last 3, space 3
  - 00b07253c7211943 0000000000000040 # expires Jan 15 19:00:00, total 2
  - 00f0acbcd4211943 0000000000001440 # expires Jan 15 23:00:00, total 5
  - 0080fb16d8211943 0000000000001840 # expires Jan 16 00:00:00, total 6
calls:
  - {verb: peek, n: 1, allowed: true, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s}}
  - {verb: peek, n: 5, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 7h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 6h0m0.000001s}}
  - {verb: peek, n: 6, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 7h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 6h0m0.000001s}}
  - {verb: peek, n: 7, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 11h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 10h0m0.000001s}}
  - {verb: peek, n: 9, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 11h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 10h0m0.000001s}}
  - {verb: peek, n: 10, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 12h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 11h0m0.000001s}}
  - {verb: take, n: 5, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 4, reset_after: 12h0m0s, retry_after: 7h0m0s},
     end: {remaining: 4, reset_after: 11h0m0.000001s, retry_after: 6h0m0.000001s}}
  - {verb: take, n: 3, allowed: true, rule: sliding-window 10/12h slots=12,
     start: {remaining: 1, reset_after: 13h0m0s},
     end: {remaining: 1, reset_after: 12h0m0.000001s}}
  - {verb: peek, n: 2, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 1, reset_after: 13h0m0s, retry_after: 7h0m0s},
     end: {remaining: 1, reset_after: 12h0m0.000001s, retry_after: 6h0m0.000001s}}
  - {verb: peek, n: 4, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 1, reset_after: 13h0m0s, retry_after: 11h0m0s},
     end: {remaining: 1, reset_after: 12h0m0.000001s, retry_after: 10h0m0.000001s}}
  - {verb: peek, n: 10, allowed: false, rule: sliding-window 10/12h slots=12,
     start: {remaining: 1, reset_after: 13h0m0s, retry_after: 13h0m0s},
     end: {remaining: 1, reset_after: 12h0m0.000001s, retry_after: 12h0m0.000001s}}
