# A TokenBucket that Charge has put 15 units in debt.
name: "api"
key: "customer-42"
rule: token-bucket 7/30days burst=10
redis_key: "sluice:api:customer-42"
value:
  - 01 01 # format 1, count 1
  - 01 0100 0100 000000eaf9db8242 0000000000001c40 0000000000002440 # kind 1, scale 1, slots 1, per 2592000000000, limit 7, capacity 10
  - 828a548f 0030fe80ac211943 # stamp, seen Jan 15 11:00:00
  - 006ccb1d57d3a042 0000000000001840 # whole 9249942857142, part 6
calls:
  - {verb: peek, n: 1, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 0, reset_after: 2568h25m42.857143s, retry_after: 1642h42m51.428572s},
     end: {remaining: 0, reset_after: 2567h25m42.857144s, retry_after: 1641h42m51.428573s}}
  - {verb: peek, n: 2, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 0, reset_after: 2568h25m42.857143s, retry_after: 1745h34m17.142858s},
     end: {remaining: 0, reset_after: 2567h25m42.857144s, retry_after: 1744h34m17.142859s}}
  - {verb: peek, n: 10, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 0, reset_after: 2568h25m42.857143s, retry_after: 2568h25m42.857143s},
     end: {remaining: 0, reset_after: 2567h25m42.857144s, retry_after: 2567h25m42.857144s}}
  - {verb: take, n: 1, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 0, reset_after: 2568h25m42.857143s, retry_after: 1642h42m51.428572s},
     end: {remaining: 0, reset_after: 2567h25m42.857144s, retry_after: 1641h42m51.428573s}}
  - {verb: peek, n: 3, allowed: false, rule: token-bucket 7/30days burst=10,
     start: {remaining: 0, reset_after: 2568h25m42.857143s, retry_after: 1848h25m42.857143s},
     end: {remaining: 0, reset_after: 2567h25m42.857144s, retry_after: 1847h25m42.857144s}}
