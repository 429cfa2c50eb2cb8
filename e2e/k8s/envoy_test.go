package k8s_test

import (
	"os/exec"
	"strings"
	"testing"

	listener "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	manager "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func TestEnvoyValidatesEveryConfigurationInAConfigMap(t *testing.T) {
	t.Parallel()
	validated := 0
	for _, dir := range []string{"example", "gateway"} {
		for name, text := range find(t, render(t, manifests(dir)), "ConfigMap", "").Get("data").Map() {
			if strings.HasSuffix(name, ".yaml") {
				output, err := exec.Command(harness.Program(t, "envoy"), "--mode", "validate", "--config-yaml", text.Str).CombinedOutput()
				assert.NoError(t, err, "%s in %s: %s", name, dir, output)
				validated++
			}
		}
	}
	assert.Equal(t, 4, validated)
}

// istioPatches returns the EnvoyFilter's values by what they apply to.
func istioPatches(t *testing.T) map[string]gjson.Result {
	patches := map[string]gjson.Result{}
	for _, patch := range find(t, render(t, manifests("istio")), "EnvoyFilter", "").Get("spec.configPatches").Array() {
		require.NotContains(t, patches, patch.Get("applyTo").Str)
		patches[patch.Get("applyTo").Str] = patch.Get("patch.value")
	}
	return patches
}

// To the API server these values are free-form.
func TestIstiosPatchesFitEnvoysProtos(t *testing.T) {
	t.Parallel()
	patches := istioPatches(t)
	require.Len(t, patches, 3)
	require.NoError(t, protojson.Unmarshal([]byte(patches["LISTENER"].Raw), &listener.Listener{}))

	var filter manager.HttpFilter
	var processor extproc.ExternalProcessor
	require.NoError(t, protojson.Unmarshal([]byte(patches["HTTP_FILTER"].Raw), &filter))
	require.NoError(t, filter.GetTypedConfig().UnmarshalTo(&processor))
	assert.NoError(t, filter.ValidateAll())
	assert.NoError(t, processor.ValidateAll())

	var host route.VirtualHost
	var perRoute extproc.ExtProcPerRoute
	require.NoError(t, protojson.Unmarshal([]byte(patches["VIRTUAL_HOST"].Raw), &host))
	require.NoError(t, host.GetTypedPerFilterConfig()[filter.GetName()].UnmarshalTo(&perRoute))
	assert.NoError(t, perRoute.ValidateAll())
}
