package k8s_test

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// The custom resources' definitions, by the Go module that holds them. Nothing of these modules is built.
var definitions = map[string]string{
	"istio.io/api@v1.32.2":                 "kubernetes/customresourcedefinitions.gen.yaml",
	"sigs.k8s.io/gateway-api@v1.6.3":       "config/crd/standard",
	"github.com/envoyproxy/gateway@v1.9.1": "charts/gateway-helm/charts/crds/crds/generated",
}

// A cluster is an API server and its etcd. No controller runs, so nothing is ever scheduled.
type cluster struct{ flags []string }

func startCluster(t *testing.T) cluster {
	etcd, peer, server := harness.FreeAddr(t), "http://"+harness.FreeAddr(t), harness.FreeAddr(t)
	fleet.StartDaemon(t, etcd, []string{
		harness.Program(t, "etcd"), "--data-dir", t.TempDir(), "--name", "only", "--initial-cluster", "only=" + peer,
		"--listen-client-urls", "http://" + etcd, "--advertise-client-urls", "http://" + etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
	}, nil)

	keys, token, tokens := fleet.NewKeyPair(t, "apiserver"), rand.Text(), filepath.Join(t.TempDir(), "tokens.csv")
	require.NoError(t, os.WriteFile(tokens, []byte(token+",admin,admin,system:masters\n"), 0o600))
	host, port, err := net.SplitHostPort(server)
	require.NoError(t, err)
	fleet.StartDaemon(t, server, []string{
		harness.Program(t, "kube-apiserver"), "--etcd-servers", "http://" + etcd, "--token-auth-file", tokens,
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--tls-cert-file", keys.Cert, "--tls-private-key-file", keys.Key, "--service-cluster-ip-range", "10.96.0.0/16",
		"--service-account-issuer", "test", "--service-account-key-file", keys.Key, "--service-account-signing-key-file", keys.Key,
	}, nil)
	c := cluster{[]string{"--server", "https://" + server, "--tls-server-name", "apiserver", "--certificate-authority", keys.Cert, "--token", token}}
	fleet.Await(t, "the API server", func() bool {
		_, err := c.try(t, "", "get", "--raw", "/readyz")
		return err == nil
	})
	return c
}

func (c cluster) try(t *testing.T, input string, args ...string) (string, error) {
	return kubectl(t, input, slices.Concat(args, c.flags)...)
}

func (c cluster) must(t *testing.T, input string, args ...string) {
	t.Helper()
	output, err := c.try(t, input, args...)
	require.NoError(t, err, output)
}

func (c cluster) installDefinitions(t *testing.T) {
	args := []string{"create", "--validate=false"}
	for module, path := range definitions {
		download := exec.Command("go", "mod", "download", "-json", module)
		download.Dir = t.TempDir() // outside any module, so that no go.sum changes
		output, err := download.Output()
		require.NoError(t, err, "%s", output)
		args = append(args, "--filename", filepath.Join(gjson.GetBytes(output, "Dir").Str, path))
	}
	c.must(t, "", args...)
	fleet.Await(t, "the definitions to be established", func() bool {
		output, err := c.try(t, "", "get", "crd", "--no-headers", "--output", `custom-columns=E:.status.conditions[?(@.type=="Established")].status`)
		return err == nil && strings.ReplaceAll(output, "True\n", "") == ""
	})
}

// podOf returns the pod that a controller would create. For a template the API server only warns.
func podOf(t *testing.T, workload gjson.Result) string {
	spec := workload.Get("spec.template.spec").Value().(harness.Object)
	volumes, _ := spec["volumes"].([]any)
	for _, claim := range workload.Get("spec.volumeClaimTemplates.#.metadata.name").Array() {
		volumes = append(volumes, harness.Object{"name": claim.Str, "persistentVolumeClaim": harness.Object{"claimName": claim.Str}})
	}
	spec["volumes"] = volumes
	return marshal(t, harness.Object{"apiVersion": "v1", "kind": "Pod", "metadata": harness.Object{"generateName": "pod-"}, "spec": spec})
}

func TestTheAPIServerAcceptsEveryManifestAsRestricted(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.installDefinitions(t)
	c.must(t, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "prefixmesh", "labels": {
		"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"}}}`, "create", "--filename=-")
	c.flags = append(c.flags, "--namespace=prefixmesh")
	c.must(t, "", "create", "serviceaccount", "default")

	files, err := filepath.Glob(manifests("*/kustomization.yaml"))
	require.NoError(t, err)
	dirs := []string{team(t, "StatefulSet", "sidecar", "shaping"), team(t, "Job", "sidecar")}
	for _, file := range files {
		if dir := filepath.Dir(file); !slices.Contains([]string{"sidecar", "shaping", "replicated"}, filepath.Base(dir)) {
			dirs = append(dirs, dir) // the rest are parts of these
		}
	}
	var all, pods []string
	for _, dir := range dirs {
		for _, object := range render(t, dir) {
			if all = append(all, object.Raw); object.Get("spec.template").Exists() {
				pods = append(pods, podOf(t, object))
			}
		}
	}
	strictly := []string{"--filename=-", "--validate=strict", "--warnings-as-errors"}
	c.must(t, strings.Join(all, "\n"), append([]string{"apply", "--server-side"}, strictly...)...)
	require.GreaterOrEqual(t, len(pods), 7)
	c.must(t, strings.Join(pods, "\n"), append([]string{"create"}, strictly...)...)

	// Acceptance means something only if mistakes are refused.
	extension := find(t, render(t, manifests("envoy-gateway")), "EnvoyExtensionPolicy", "").Raw
	for _, mistake := range []struct{ object, verb, right, wrong, refusal string }{
		{pods[0], "create", `"allowPrivilegeEscalation":false`, `"allowPrivilegeEscalation":true`, `violates PodSecurity "restricted`},
		{extension, "apply", `"failOpen"`, `"failsOpen"`, "failsOpen"},
		{extension, "apply", `"Buffered"`, `"BUFFERED"`, "Unsupported value"},
	} {
		output, err := c.try(t, strings.Replace(mistake.object, mistake.right, mistake.wrong, 1), append([]string{mistake.verb}, strictly...)...)
		assert.Error(t, err)
		assert.Contains(t, output, mistake.refusal)
	}
}
