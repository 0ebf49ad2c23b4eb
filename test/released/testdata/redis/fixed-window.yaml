# A FixedWindow with 6 units used.
name: "api"
key: "customer-42"
rule: fixed-window 10/h
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 03 0100 0100 0000008074d2ea41 0000000000002440 0000000000002440 # kind 3, scale 1, slots 1, per 3600000000, limit 10, capacity 10
  - eae19ec7 00c04cdbaf211943 # stamp, seen Jan 15 12:00:00
  - 0000000000001840 0000000000000000 # current 6, previous 0
calls:
  - {verb: peek, n: 1, allowed: true, rule: fixed-window 10/h,
     start: {remaining: 4, reset_after: 1h0m0s},
     end: {remaining: 4, reset_after: 1µs}}
  - {verb: take, n: 5, allowed: false, rule: fixed-window 10/h,
     start: {remaining: 4, reset_after: 1h0m0s, retry_after: 1h0m0s},
     end: {remaining: 4, reset_after: 1µs, retry_after: 1µs}}
  - {verb: take, n: 3, allowed: true, rule: fixed-window 10/h,
     start: {remaining: 1, reset_after: 1h0m0s},
     end: {remaining: 1, reset_after: 1µs}}
  - {verb: peek, n: 2, allowed: false, rule: fixed-window 10/h,
     start: {remaining: 1, reset_after: 1h0m0s, retry_after: 1h0m0s},
     end: {remaining: 1, reset_after: 1µs, retry_after: 1µs}}
  - {verb: peek, n: 10, allowed: false, rule: fixed-window 10/h,
     start: {remaining: 1, reset_after: 1h0m0s, retry_after: 1h0m0s},
     end: {remaining: 1, reset_after: 1µs, retry_after: 1µs}}
