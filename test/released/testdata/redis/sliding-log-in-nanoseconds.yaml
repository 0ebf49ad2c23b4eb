# A SlidingLog whose Per is no whole number of microseconds.
name: "api"
key: "customer-42"
rule: sliding-log 10/24h0.000000333s
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 06 e803 0100 4053c05324a5d342 0000000000002440 0000000000002440 # kind 6, scale 1000, slots 1, per 86400000000333, limit 10, capacity 10
  - e6086f3a 00e41ce8ae211943 # stamp, seen Jan 15 11:43:00
  - 0000000000000000 00000000 03000000 03000000 # base 0, first 0, last 3, space 3
  - 04e7198fef211943 0000000000000040 # expires Jan 16 06:59:59.876545, total 2
  - 04200d9ef9211943 0000000000001440 # expires Jan 16 10:00:00.000001, total 5
  - 04647a5fff211943 0000000000001840 # expires Jan 16 11:43:00.000001, total 6
calls:
  - {verb: peek, n: 1, allowed: true, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s},
     end: {remaining: 4, reset_after: 22h43m0.000002s}}
  - {verb: peek, n: 5, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 18h59m59.876545s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 17h59m59.876546s}}
  - {verb: peek, n: 6, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 18h59m59.876545s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 17h59m59.876546s}}
  - {verb: peek, n: 7, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 22h0m0.000001s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 21h0m0.000002s}}
  - {verb: peek, n: 9, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 22h0m0.000001s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 21h0m0.000002s}}
  - {verb: peek, n: 10, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 23h43m0.000001s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 22h43m0.000002s}}
  - {verb: take, n: 5, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 4, reset_after: 23h43m0.000001s, retry_after: 18h59m59.876545s},
     end: {remaining: 4, reset_after: 22h43m0.000002s, retry_after: 17h59m59.876546s}}
  - {verb: take, n: 3, allowed: true, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 1, reset_after: 24h0m0.000001s},
     end: {remaining: 1, reset_after: 24h0m0.000001s}}
  - {verb: peek, n: 2, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 18h59m59.876545s},
     end: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 17h59m59.876546s}}
  - {verb: peek, n: 4, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 22h0m0.000001s},
     end: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 21h0m0.000002s}}
  - {verb: peek, n: 10, allowed: false, rule: sliding-log 10/24h0m0.000000333s,
     start: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 24h0m0.000001s},
     end: {remaining: 1, reset_after: 24h0m0.000001s, retry_after: 24h0m0.000001s}}
