# A key that was charged under a SlidingLog, and again after SetRule to a TokenBucket.
name: "api"
key: "customer-42"
rule: token-bucket 7/30days burst=10
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 01 0100 0100 000000eaf9db8242 0000000000001c40 0000000000002440 # kind 1, scale 1, slots 1, per 2592000000000, limit 7, capacity 10
  - f284e814 0030fe80ac211943 # stamp, seen Jan 15 11:00:00
  - 0090e4b2da1c8042 0000000000000040 # whole 2214514285714, part 2
calls:
  - {verb: peek, n: 1, allowed: true, rule: token-bucket 7/30days burst=10,
     start: {remaining: 4, reset_after: 614h8m34.285715s},
     end: {remaining: 4, reset_after: 613h8m34.285716s}}
  - {verb: take, n: 5, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 4, reset_after: 614h8m34.285715s, retry_after: 99h51m25.714286s},
     end: {remaining: 4, reset_after: 613h8m34.285716s, retry_after: 98h51m25.714287s}}
  - {verb: take, n: 3, allowed: true, rule: token-bucket 7/30days burst=10,
     start: {remaining: 1, reset_after: 922h42m51.428572s},
     end: {remaining: 1, reset_after: 921h42m51.428573s}}
  - {verb: peek, n: 2, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 1, reset_after: 922h42m51.428572s, retry_after: 99h51m25.714286s},
     end: {remaining: 1, reset_after: 921h42m51.428573s, retry_after: 98h51m25.714287s}}
  - {verb: peek, n: 10, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 1, reset_after: 922h42m51.428572s, retry_after: 922h42m51.428572s},
     end: {remaining: 1, reset_after: 921h42m51.428573s, retry_after: 921h42m51.428573s}}
