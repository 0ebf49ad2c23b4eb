# A WeightedWindow that was last written in the previous window.
name: "api"
key: "customer-42"
rule: weighted-window 1000/h
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 04 0100 0100 0000008074d2ea41 0000000000408f40 0000000000408f40 # kind 4, scale 1, slots 1, per 3600000000, limit 1000, capacity 1000
  - aef8199d 009032bdae211943 # stamp, seen Jan 15 11:40:00
  - 0000000000c08240 0000000000005940 # current 600, previous 100
calls:
  - {verb: peek, n: 1, allowed: true, rule: weighted-window 1000/h,
     start: {remaining: 400, reset_after: 1h0m0s},
     end: {remaining: 999, reset_after: 1µs}}
  - {verb: peek, n: 1000, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 400, reset_after: 1h0m0s, retry_after: 1h0m0s},
     end: {remaining: 999, reset_after: 1µs, retry_after: 1µs}}
  - {verb: take, n: 50, allowed: true, rule: weighted-window 1000/h,
     start: {remaining: 350, reset_after: 2h0m0s},
     end: {remaining: 949, reset_after: 1h0m0.000001s}}
  - {verb: peek, n: 950, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 350, reset_after: 2h0m0s, retry_after: 1h0m0s},
     end: {remaining: 949, reset_after: 1h0m0.000001s, retry_after: 1µs}}
  - {verb: peek, n: 1000, allowed: false, rule: weighted-window 1000/h,
     start: {remaining: 350, reset_after: 2h0m0s, retry_after: 2h0m0s},
     end: {remaining: 949, reset_after: 1h0m0.000001s, retry_after: 1h0m0.000001s}}
