module github.com/sluice/sluice/redislimit/goredis

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/sluice/sluice v0.0.0-00010101000000-000000000000
	github.com/sluice/sluice/redislimit v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
	github.com/valkey-io/valkey-go v1.0.80
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/puzpuzpuz/xsync/v3 v3.5.1 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.50.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)

replace (
	github.com/sluice/sluice => ../../
	github.com/sluice/sluice/redislimit => ../
)
