package prefixmesh_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// printer is a telemetry.Sink.
type printer struct{}

func (printer) Record(r *telemetry.Record) {
	fmt.Printf("%s: %d of %d tokens cached\n", r.Prefix, r.Tokens.CacheRead, r.Tokens.Input)
}

// provider stands in for a real one.
func provider(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Println("has a cache marker:", strings.Contains(string(body), "cache_control"))
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"usage":{"input_tokens":10,"cache_read_input_tokens":990,"cache_creation_input_tokens":0,"output_tokens":5}}`)
}

var exampleBody = `{"model":"claude-sonnet-5-5","max_tokens":100,"messages":[{"role":"user","content":"` + strings.Repeat("A long prompt. ", 300) + `"}]}`

// Give the client to an SDK, as with option.WithHTTPClient. A real provider is known by its host,
// and needs no policy.
func ExampleEngine_Transport() {
	server := httptest.NewServer(http.HandlerFunc(provider))
	defer server.Close()
	rules, err := policy.Parse("policy.yaml", []byte("version: 1\nroutes: [{provider: anthropic}]"), policy.Options{})
	if err != nil {
		log.Panic(err)
	}

	engine, err := prefixmesh.New(prefixmesh.Options{Policy: rules, Sinks: []telemetry.Sink{printer{}}})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close(context.Background())
	client := &http.Client{Transport: engine.Transport(nil)}

	response, err := client.Post(server.URL+"/v1/messages", "application/json", strings.NewReader(exampleBody))
	if err != nil {
		log.Panic(err)
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	// Output:
	// has a cache marker: true
	// first: 990 of 1000 tokens cached
}

func ExampleEngine_Middleware() {
	rules, err := policy.Parse("policy.yaml", []byte("version: 1\nroutes: [{provider: anthropic}]"), policy.Options{})
	if err != nil {
		log.Panic(err)
	}
	engine, err := prefixmesh.New(prefixmesh.Options{Policy: rules, Sinks: []telemetry.Sink{printer{}}})
	if err != nil {
		log.Panic(err)
	}
	defer engine.Close(context.Background())
	gateway := engine.Middleware(http.HandlerFunc(provider))

	gateway.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/messages", strings.NewReader(exampleBody)))
	// Output:
	// has a cache marker: true
	// first: 990 of 1000 tokens cached
}
