# A key that is stored as a digest because it could choose a cluster slot.
name: "api"
key: "{tenant}7"
rule: sliding-log 10/day
redis_key: "sluice:api:#tu7WAwaRM6kOWHEly2yBKOlDsDSscOqsvQ1_iJm82b4"
value:
  - 01 01 # format 1, count 1
  - 06 0100 0100 00000060d71d3442 0000000000002440 0000000000002440 # kind 6, scale 1, slots 1, per 86400000000, limit 10, capacity 10
  - 2899791b 00e41ce8ae211943 # stamp, seen Jan 15 11:43:00
  - 0000000000000000 00000000 03000000 03000000 # base 0, first 0, last 3, space 3
  - 00e7198fef211943 0000000000000040 # expires Jan 16 06:59:59.876544, total 2
  - 00200d9ef9211943 0000000000001440 # expires Jan 16 10:00:00, total 5
  - 00647a5fff211943 0000000000001840 # expires Jan 16 11:43:00, total 6
calls:
  - {verb: peek, n: 1, allowed: true, rule: sliding-log 10/day,
     start: {remaining: 4, reset_after: 23h43m0s},
     end: {remaining: 4, reset_after: 22h43m0.000001s}}
  - {verb: take, n: 5, allowed: false, rule: sliding-log 10/day,
     start: {remaining: 4, reset_after: 23h43m0s, retry_after: 18h59m59.876544s},
     end: {remaining: 4, reset_after: 22h43m0.000001s, retry_after: 17h59m59.876545s}}
  - {verb: take, n: 3, allowed: true, rule: sliding-log 10/day,
     start: {remaining: 1, reset_after: 24h0m0s},
     end: {remaining: 1, reset_after: 24h0m0s}}
  - {verb: peek, n: 2, allowed: false, rule: sliding-log 10/day,
     start: {remaining: 1, reset_after: 24h0m0s, retry_after: 18h59m59.876544s},
     end: {remaining: 1, reset_after: 24h0m0s, retry_after: 17h59m59.876545s}}
  - {verb: peek, n: 10, allowed: false, rule: sliding-log 10/day,
     start: {remaining: 1, reset_after: 24h0m0s, retry_after: 24h0m0s},
     end: {remaining: 1, reset_after: 24h0m0s, retry_after: 24h0m0s}}
