package accesslog

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func BenchmarkRead(b *testing.B) {
	const lines = 200_000
	const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
	for _, c := range []struct{ name, header, layout, line string }{
		{"combined", "", "02/Jan/2006:15:04:05 -0700", `%s - - [%s] "GET /a/b HTTP/1.1" 200 512 "-" "` + agent + `"`},
		{"json", "", time.RFC3339Nano, `{"level":"info","time":"%[2]s","request":{"remote_ip":"%[1]s","agent":"` + agent + `"}}`},
		{"csv", "ip,time,path,status\n", time.RFC3339, "%s,%s,/a/b,200"},
	} {
		b.Run(c.name, func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 2))
			var file strings.Builder
			file.WriteString(c.header)
			for i := range time.Duration(lines) {
				address := fmt.Sprintf("198.18.%d.%d", random.IntN(64), random.IntN(256))
				fmt.Fprintf(&file, c.line+"\n", address, afternoon.Add(i*77*time.Millisecond).Format(c.layout))
			}
			b.SetBytes(int64(file.Len()))
			for b.Loop() {
				log, err := read(options(Key{}), file.String())
				require.NoError(b, err)
				require.Equal(b, lines, log.Requests())
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/lines, "ns/line")
		})
	}
}
