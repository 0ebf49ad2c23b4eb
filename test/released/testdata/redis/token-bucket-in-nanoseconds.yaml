# A TokenBucket whose Per is no whole number of microseconds.
name: "api"
key: "customer-42"
rule: token-bucket 7/720h0.000000333s burst=10
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 01 e803 0100 9a02840ed26a2243 0000000000001c40 0000000000002440 # kind 1, scale 1000, slots 1, per 2592000000000333, limit 7, capacity 10
  - 5d2edcbb 00e41ce8ae211943 # stamp, seen Jan 15 11:43:00
  - 00902a2ca30a8042 00000000003caf40 # whole 2204734162258, part 3998
calls:
  - {verb: peek, n: 1, allowed: true, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s},
     end: {remaining: 4, reset_after: 611h8m34.16226s}}
  - {verb: peek, n: 5, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 97h51m25.59083s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 96h51m25.590831s}}
  - {verb: peek, n: 6, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 200h42m51.305116s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 199h42m51.305117s}}
  - {verb: peek, n: 7, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 303h34m17.019402s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 302h34m17.019403s}}
  - {verb: peek, n: 9, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 509h17m8.447973s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 508h17m8.447974s}}
  - {verb: peek, n: 10, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 612h8m34.162259s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 611h8m34.16226s}}
  - {verb: take, n: 5, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 4, reset_after: 612h8m34.162259s, retry_after: 97h51m25.59083s},
     end: {remaining: 4, reset_after: 611h8m34.16226s, retry_after: 96h51m25.590831s}}
  - {verb: take, n: 3, allowed: true, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 1, reset_after: 920h42m51.305116s},
     end: {remaining: 1, reset_after: 919h42m51.305117s}}
  - {verb: peek, n: 2, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 1, reset_after: 920h42m51.305116s, retry_after: 97h51m25.59083s},
     end: {remaining: 1, reset_after: 919h42m51.305117s, retry_after: 96h51m25.590831s}}
  - {verb: peek, n: 4, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 1, reset_after: 920h42m51.305116s, retry_after: 303h34m17.019402s},
     end: {remaining: 1, reset_after: 919h42m51.305117s, retry_after: 302h34m17.019403s}}
  - {verb: peek, n: 10, allowed: false, rule: token-bucket 7/720h0m0.000000333s burst=10,
     start: {remaining: 1, reset_after: 920h42m51.305116s, retry_after: 920h42m51.305116s},
     end: {remaining: 1, reset_after: 919h42m51.305117s, retry_after: 919h42m51.305117s}}
