# An All of a bucket and three queues. Each member refuses a request of another size.
name: "api"
key: "customer-42"
rule: sliding-log 15/6h; token-bucket 1/20h burst=40; sliding-window 22/12h slots=12; sliding-log 30/day
redis_key: "sluice:api:customer-42"
value:
  - 01 04 # format 1, count 4
  - 06 0100 0100 00000060d71d1442 0000000000002e40 0000000000002e40 # kind 6, scale 1, slots 1, per 21600000000, limit 15, capacity 15
  - 01 0100 0100 000000d088c33042 000000000000f03f 0000000000004440 # kind 1, scale 1, slots 1, per 72000000000, limit 1, capacity 40
  - 05 0100 0c00 00000060d71d2442 0000000000003640 0000000000003640 # kind 5, scale 1, slots 12, per 43200000000, limit 22, capacity 22
  - 06 0100 0100 00000060d71d3442 0000000000003e40 0000000000003e40 # kind 6, scale 1, slots 1, per 86400000000, limit 30, capacity 30
  - 2f6489a5 00c04cdbaf211943 # stamp, seen Jan 15 12:00:00
  - 0000000000002840 00000000 03000000 03000000 # base 12, first 0, last 3, space 3
  - 000000ab14197842 0000000000000000 # whole 1656000000000, part 0
  - 0000000000001c40 00000000 05000000 05000000 # base 7, first 0, last 5, space 5
  - 0000000000000000 00000000 07000000 07000000 # base 0, first 0, last 7, space 7
  - 00e0e98fb6211943 0000000000003040 # expires Jan 15 14:00:00, total 16
  - 00008744bd211943 0000000000003540 # expires Jan 15 16:00:00, total 21
  - 002024f9c3211943 0000000000003840 # expires Jan 15 18:00:00, total 24
  - 007038eab9211943 0000000000002440 # expires Jan 15 15:00:00, total 10
  - 002024f9c3211943 0000000000002840 # expires Jan 15 18:00:00, total 12
  - 00d00f08ce211943 0000000000003040 # expires Jan 15 21:00:00, total 16
  - 00f0acbcd4211943 0000000000003540 # expires Jan 15 23:00:00, total 21
  - 00104a71db211943 0000000000003840 # expires Jan 16 01:00:00, total 24
  - 00008744bd211943 0000000000001440 # expires Jan 15 16:00:00, total 5
  - 00d00f08ce211943 0000000000001c40 # expires Jan 15 21:00:00, total 7
  - 00a098cbde211943 0000000000002440 # expires Jan 16 02:00:00, total 10
  - 005084dae8211943 0000000000002840 # expires Jan 16 05:00:00, total 12
  - 000070e9f2211943 0000000000003040 # expires Jan 16 08:00:00, total 16
  - 00200d9ef9211943 0000000000003540 # expires Jan 16 10:00:00, total 21
  - 0040aa5200221943 0000000000003840 # expires Jan 16 12:00:00, total 24
calls:
  - {verb: peek, n: 1, allowed: true, rule: sliding-log 15/6h,
     start: {remaining: 3, reset_after: 460h0m0s},
     end: {remaining: 3, reset_after: 459h0m0.000001s}}
  - {verb: peek, n: 4, allowed: false, rule: sliding-log 15/6h,
     start: {remaining: 3, reset_after: 460h0m0s, retry_after: 2h0m0s},
     end: {remaining: 3, reset_after: 459h0m0.000001s, retry_after: 1h0m0.000001s}}
  - {verb: peek, n: 6, allowed: false, rule: sliding-window 22/12h slots=12,
     start: {remaining: 3, reset_after: 460h0m0s, retry_after: 3h0m0s},
     end: {remaining: 3, reset_after: 459h0m0.000001s, retry_after: 2h0m0.000001s}}
  - {verb: peek, n: 14, allowed: false, rule: sliding-log 30/day,
     start: {remaining: 3, reset_after: 460h0m0s, retry_after: 14h0m0s},
     end: {remaining: 3, reset_after: 459h0m0.000001s, retry_after: 13h0m0.000001s}}
  - {verb: take, n: 6, allowed: false, rule: sliding-window 22/12h slots=12,
     start: {remaining: 3, reset_after: 460h0m0s, retry_after: 3h0m0s},
     end: {remaining: 3, reset_after: 459h0m0.000001s, retry_after: 2h0m0.000001s}}
  - {verb: take, n: 3, allowed: true, rule: sliding-log 15/6h,
     start: {remaining: 0, reset_after: 520h0m0s},
     end: {remaining: 0, reset_after: 519h0m0.000001s}}
  - {verb: peek, n: 1, allowed: false, rule: sliding-log 15/6h,
     start: {remaining: 0, reset_after: 520h0m0s, retry_after: 2h0m0s},
     end: {remaining: 0, reset_after: 519h0m0.000001s, retry_after: 1h0m0.000001s}}
  - {verb: peek, n: 6, allowed: false, rule: sliding-window 22/12h slots=12,
     start: {remaining: 0, reset_after: 520h0m0s, retry_after: 6h0m0s},
     end: {remaining: 0, reset_after: 519h0m0.000001s, retry_after: 5h0m0.000001s}}
  - {verb: peek, n: 11, allowed: false, rule: sliding-log 30/day,
     start: {remaining: 0, reset_after: 520h0m0s, retry_after: 14h0m0s},
     end: {remaining: 0, reset_after: 519h0m0.000001s, retry_after: 13h0m0.000001s}}
  - {verb: peek, n: 15, allowed: false, rule: token-bucket 1/20h burst=40,
     start: {remaining: 0, reset_after: 520h0m0s, retry_after: 20h0m0s},
     end: {remaining: 0, reset_after: 519h0m0.000001s, retry_after: 19h0m0.000001s}}
