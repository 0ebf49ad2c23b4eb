# A WeightedWindow with 700 units in the previous window and 200 in this one.
name: "api"
key: "customer-42"
rule: weighted-window 1000/h
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 04 0100 0100 0000008074d2ea41 0000000000408f40 0000000000408f40 # kind 4, scale 1, slots 1, per 3600000000, limit 1000, capacity 1000
  - aec5bad6 00c04cdbaf211943 # stamp, seen Jan 15 12:00:00
  - 0000000000006940 0000000000e08540 # current 200, previous 700
calls:
  - {verb: peek, n: 1, allowed: true, rule: weighted-window 1000/h,
     start: {remaining: 100, reset_after: 2h0m0s},
     end: {remaining: 799, reset_after: 1h0m0.000001s}}
  - {verb: peek, n: 800, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 100, reset_after: 2h0m0s, retry_after: 1h0m0s},
     end: {remaining: 799, reset_after: 1h0m0.000001s, retry_after: 1µs}}
  - {verb: take, n: 900, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 100, reset_after: 2h0m0s, retry_after: 1h30m0s},
     end: {remaining: 799, reset_after: 1h0m0.000001s, retry_after: 30m0.000001s}}
  - {verb: take, n: 50, allowed: true, rule: weighted-window 1000/h,
     start: {remaining: 50, reset_after: 2h0m0s},
     end: {remaining: 749, reset_after: 1h0m0.000001s}}
  - {verb: peek, n: 750, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 50, reset_after: 2h0m0s, retry_after: 1h0m0s},
     end: {remaining: 749, reset_after: 1h0m0.000001s, retry_after: 1µs}}
  - {verb: peek, n: 1000, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 50, reset_after: 2h0m0s, retry_after: 2h0m0s},
     end: {remaining: 749, reset_after: 1h0m0.000001s, retry_after: 1h0m0.000001s}}
