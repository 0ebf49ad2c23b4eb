// Server is a rate-limited HTTP server to try a rule on, with its metrics at /metrics.
//
//	go run ./examples/server -rule 'token-bucket 1000/s burst=100'
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/promlimit"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the `address` to listen on")
	rule := flag.String("rule", "token-bucket 1000/s burst=100", "the `rule` for each client address")
	flag.Parse()

	handler, err := newHandler(*rule)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s with the rule %s", listener.Addr(), *rule)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.Serve(listener))
}

func newHandler(ruleText string) (http.Handler, error) {
	rule, err := sluice.ParseRule(ruleText)
	if err != nil {
		return nil, err
	}
	clients, err := sluice.NewKeyed[string](rule)
	if err != nil {
		return nil, err
	}
	metrics := prometheus.NewRegistry()
	store, err := promlimit.Wrap(sluice.AsStore(clients), "example", metrics)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("/", httplimit.Middleware(store)(http.HandlerFunc(hello)))
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	return mux, nil
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "hello") }
