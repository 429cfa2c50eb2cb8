// A program of someone else's that imports the library: a gateway to the URL in its second argument.
package main

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/policy"
)

func main() {
	upstream, err := url.Parse(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	rules, err := policy.Parse("policy.yaml", []byte("{version: 1, builtin_routes: false, routes: [provider: anthropic]}"), policy.Options{})
	if err != nil {
		log.Fatal(err)
	}
	engine, err := prefixmesh.New(prefixmesh.Options{Policy: rules})
	if err != nil {
		log.Fatal(err)
	}
	gateway := httputil.NewSingleHostReverseProxy(upstream)
	gateway.Transport = engine.Transport(nil)
	log.Fatal(http.ListenAndServe(os.Args[1], gateway))
}
