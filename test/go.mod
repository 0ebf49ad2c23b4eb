module github.com/sluice/sluice/test

go 1.26.0

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/prometheus/client_golang v1.21.1
	github.com/sluice/sluice/grpclimit v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.11.1
	github.com/valkey-io/valkey-go v1.0.80
	pgregory.net/rapid v1.3.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/puzpuzpuz/xsync/v3 v3.5.1 // indirect
	golang.org/x/net v0.62.0 // indirect
	golang.org/x/text v0.44.0 // indirect
	google.golang.org/protobuf v1.36.11 // indirect
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/klauspost/compress v1.17.11 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/prometheus/client_model v0.6.1 // indirect
	github.com/prometheus/common v0.62.0 // indirect
	github.com/prometheus/procfs v0.15.1 // indirect
	github.com/sluice/sluice v0.0.0-00010101000000-000000000000
	github.com/sluice/sluice/promlimit v0.0.0-00010101000000-000000000000
	github.com/sluice/sluice/redislimit v0.0.0-00010101000000-000000000000
	golang.org/x/sys v0.50.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260226221140-a57be14db171
	google.golang.org/grpc v1.81.1
	gopkg.in/yaml.v3 v3.0.1
)

replace github.com/sluice/sluice => ../

replace github.com/sluice/sluice/redislimit => ../redislimit

replace github.com/sluice/sluice/grpclimit => ../grpclimit

replace github.com/sluice/sluice/promlimit => ../promlimit
