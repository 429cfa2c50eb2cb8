package fleet_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func status(t *testing.T, method, url string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestTheAdminPortOnlyReadsAndProfilesOnRequest(t *testing.T) {
	t.Parallel()
	mesh := harness.StartMesh(t, harness.MeshOptions{})
	for _, path := range []string{"/", "/healthz", "/readyz", "/metrics", "/api/report"} {
		assert.Equal(t, http.StatusOK, status(t, http.MethodGet, mesh.AdminURL+path), path)
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			assert.Equal(t, http.StatusMethodNotAllowed, status(t, method, mesh.AdminURL+path), "%s %s", method, path)
		}
	}
	for _, path := range []string{"/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/profile", "/debug/vars"} {
		assert.Equal(t, http.StatusNotFound, status(t, http.MethodGet, mesh.AdminURL+path), path)
	}
	mesh.Args = append(mesh.Args, "--pprof")
	mesh.Restart()
	assert.Equal(t, http.StatusOK, status(t, http.MethodGet, mesh.AdminURL+"/debug/pprof/heap"))
}

// withTLS has Envoy reach the processor over TLS, with a client certificate unless that is nil.
func withTLS(trusted fleet.KeyPair, client *fleet.KeyPair) func(harness.Object) {
	file := func(name string) harness.Object { return harness.Object{"filename": name} }
	common := harness.Object{"alpn_protocols": []string{"h2"}, "validation_context": harness.Object{"trusted_ca": file(trusted.Cert)}}
	if client != nil {
		common["tls_certificates"] = []harness.Object{{"certificate_chain": file(client.Cert), "private_key": file(client.Key)}}
	}
	return func(bootstrap harness.Object) {
		harness.Find(bootstrap, "static_resources", "clusters", 0)["transport_socket"] = harness.Object{
			"name": "envoy.transport_sockets.tls",
			"typed_config": harness.Object{
				"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
				"sni":   "prefixmesh", "auto_sni_san_validation": true, "common_tls_context": common,
			},
		}
	}
}

func TestEnvoyReachesTheProcessorOverTLS(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	server, client, stranger := fleet.NewKeyPair(t, "prefixmesh"), fleet.NewKeyPair(t, "envoy"), fleet.NewKeyPair(t, "stranger")
	flags := []string{"--extproc-cert", server.Cert, "--extproc-key", server.Key}
	oneWay := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Args: flags})
	mutual := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Args: append(flags, "--extproc-client-ca", client.Cert)})
	try := func(name string, mesh *harness.Mesh, edit func(harness.Object), admitted bool) {
		t.Run(name, func(t *testing.T) {
			envoy := harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: true, Upstream: p.url, Processors: []string{mesh.Extproc}, Edit: edit})
			agent := p.agent(envoy.URL, 1)
			if !admitted {
				requireUnavailable(t, agent)
				return
			}
			require.NoError(t, agent.Run(t.Context(), 2))
			assert.Positive(t, p.Last().Read)
		})
	}
	try("TLS", oneWay, withTLS(server, nil), true)
	try("plain text", oneWay, nil, false)
	try("client certificate", mutual, withTLS(server, &client), true)
	try("no client certificate", mutual, withTLS(server, nil), false)
	try("another authority's client", mutual, withTLS(server, &stranger), false)

	renewed := fleet.NewKeyPair(t, "prefixmesh")
	require.NoError(t, os.Rename(renewed.Cert, server.Cert))
	require.NoError(t, os.Rename(renewed.Key, server.Key))
	try("renewed certificate", oneWay, withTLS(server, nil), true)
}
