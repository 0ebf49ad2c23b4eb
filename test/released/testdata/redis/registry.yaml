# A key that a Registry wrote.
name: "plans"
key: "pro-7"
rule: token-bucket 7/30days burst=20; fixed-window 10/h
registry: true
redis_key: "sluice:plans:pro-7"
value:
  - 01 02 # format 1, count 2
  - 01 0100 0100 000000eaf9db8242 0000000000001c40 0000000000003440 # kind 1, scale 1, slots 1, per 2592000000000, limit 7, capacity 20
  - 03 0100 0100 0000008074d2ea41 0000000000002440 0000000000002440 # kind 3, scale 1, slots 1, per 3600000000, limit 10, capacity 10
  - 00000000 00c04cdbaf211943 # stamp, seen Jan 15 12:00:00
  - 00687b0f92798542 0000000000001440 # whole 2951485714285, part 5
  - 0000000000001840 0000000000000000 # current 6, previous 0
calls:
  - {verb: peek, n: 1, allowed: true, rule: fixed-window 10/h,
     start: {remaining: 4, reset_after: 819h51m25.714286s},
     end: {remaining: 4, reset_after: 818h51m25.714287s}}
  - {verb: take, n: 5, allowed: false, rule: fixed-window 10/h,
     start: {remaining: 4, reset_after: 819h51m25.714286s, retry_after: 1h0m0s},
     end: {remaining: 4, reset_after: 818h51m25.714287s, retry_after: 1µs}}
  - {verb: take, n: 3, allowed: true, rule: fixed-window 10/h,
     start: {remaining: 1, reset_after: 1128h25m42.857143s},
     end: {remaining: 1, reset_after: 1127h25m42.857144s}}
  - {verb: peek, n: 2, allowed: false, rule: fixed-window 10/h,
     start: {remaining: 1, reset_after: 1128h25m42.857143s, retry_after: 1h0m0s},
     end: {remaining: 1, reset_after: 1127h25m42.857144s, retry_after: 1µs}}
  - {verb: peek, n: 10, allowed: false, rule: token-bucket 7/30days burst=20,
     start: {remaining: 1, reset_after: 1128h25m42.857143s, retry_after: 99h51m25.714286s},
     end: {remaining: 1, reset_after: 1127h25m42.857144s, retry_after: 98h51m25.714287s}}
