package k8s_test

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// podIP stands in for 0.0.0.0. What listens only on 127.0.0.1 cannot be reached there, as in a real pod.
const podIP = "127.0.0.2"

var (
	fixedPort    = regexp.MustCompile(`\b(8080|9002|9464|9901|6379)\b`)
	providerHost = regexp.MustCompile(`address: [a-z.]+, port_value: 443`)
	variable     = regexp.MustCompile(`\$\([A-Z_]+\)`)
)

// A node does a kubelet's work with local processes. It changes only what two programs cannot share on one
// machine, which is ports and paths, and points every provider at a local one.
type node struct {
	t        *testing.T
	objects  []gjson.Result
	ports    map[string]string
	volumes  map[string]string // directories, by the name of their ConfigMap
	provider upstream
}

type upstream struct{ host, port, caFile string }

// A container is one that runs.
type container struct {
	*fleet.Daemon
	preStop *exec.Cmd
}

func newNode(t *testing.T, provider http.Handler, dirs ...string) *node {
	keys := fleet.NewKeyPair(t, "api.anthropic.com")
	pair, err := tls.LoadX509KeyPair(keys.Cert, keys.Key)
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(provider)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	host, port, err := net.SplitHostPort(server.Listener.Addr().String())
	require.NoError(t, err)

	n := &node{t: t, ports: map[string]string{}, volumes: map[string]string{}, provider: upstream{host, port, keys.Cert}}
	for _, dir := range dirs {
		n.objects = append(n.objects, render(t, dir)...)
	}
	return n
}

func (n *node) port(fixed string) string {
	if n.ports[fixed] == "" {
		_, n.ports[fixed], _ = strings.Cut(harness.FreeAddr(n.t), ":")
	}
	return n.ports[fixed]
}

func (n *node) localize(text string) string {
	text = fixedPort.ReplaceAllStringFunc(text, n.port)
	text = providerHost.ReplaceAllString(text, "address: "+n.provider.host+", port_value: "+n.provider.port)
	return strings.NewReplacer(
		"0.0.0.0", podIP, "//prefixmesh-valkey:", "//"+podIP+":", "/etc/ssl/certs/ca-certificates.crt", n.provider.caFile,
	).Replace(text)
}

const password = "made-up password"

// setPolicy updates the ConfigMap: as shipped, with a loopback route that has more settings.
func (n *node) setPolicy(settings ...string) {
	shipped := find(n.t, n.objects, "ConfigMap", "prefixmesh-policy").Get(`data.policy\.yaml`).Str
	route := harness.Policy("anthropic", "https://"+n.provider.host+":"+n.provider.port, settings...)
	fleet.Project(n.t, n.volumes["prefixmesh-policy"], map[string]string{"policy.yaml": shipped + strings.TrimPrefix(route, "version: 1\n")})
}

// mount returns the directory of a volume.
func (n *node) mount(volume gjson.Result) string {
	configMap := volume.Get("configMap.name").Str
	if dir, ok := n.volumes[configMap]; ok {
		return dir
	}
	dir, files := n.t.TempDir(), map[string]string{}
	switch {
	case configMap == "prefixmesh-policy":
		n.volumes[configMap] = dir
		n.setPolicy()
	case configMap != "":
		for name, text := range find(n.t, n.objects, "ConfigMap", configMap).Get("data").Map() {
			files[name] = n.localize(text.Str)
			require.NotContains(n.t, files[name], "port_value: 443", "a real provider is left")
		}
		fleet.Project(n.t, dir, files)
	case volume.Get("secret.secretName").Str == "prefixmesh-valkey":
		fleet.Project(n.t, dir, map[string]string{"password": password})
	}
	return dir
}

// run starts the containers of a workload in order, each once the one before has passed its probes. An
// application's own container, which has neither a command nor arguments, is left to the test.
func (n *node) run(kind, name string) map[string]container {
	template := find(n.t, n.objects, kind, name).Get("spec.template")
	running := map[string]container{}
	for _, spec := range slices.Concat(template.Get("spec.initContainers").Array(), template.Get("spec.containers").Array()) {
		if spec.Get("args").Exists() {
			running[spec.Get("name").Str] = n.start(template, spec)
		}
	}
	return running
}

func (n *node) start(template, spec gjson.Result) container {
	var mounts []string
	for _, mount := range spec.Get("volumeMounts").Array() {
		mounts = append(mounts, mount.Get("mountPath").Str, n.mount(template.Get(`spec.volumes.#(name==`+mount.Get("name").Raw+`)`)))
	}
	local := func(text string) string { return strings.NewReplacer(mounts...).Replace(n.localize(text)) }

	env := []string{"PATH=" + filepath.Dir(harness.Program(n.t, "envoy")) + ":" + os.Getenv("PATH"), "PREFIXMESH_EXTPROC=" + local("127.0.0.1:9002")}
	values := map[string]string{}
	for _, v := range spec.Get("env").Array() {
		value := local(v.Get("value").Str)
		if label, ok := strings.CutPrefix(v.Get("valueFrom.fieldRef.fieldPath").Str, "metadata.labels['"); ok {
			value = template.Get("metadata.labels").Map()[strings.TrimSuffix(label, "']")].Str
		} else if v.Get("valueFrom.secretKeyRef").Exists() {
			value = password
		}
		values["$("+v.Get("name").Str+")"], env = value, append(env, v.Get("name").Str+"="+value)
	}
	command := func(words ...gjson.Result) (args []string) {
		for _, word := range words {
			args = append(args, variable.ReplaceAllStringFunc(local(word.Str), func(name string) string { return values[name] }))
		}
		return args
	}
	args := append([]string{harness.Binary(n.t)}, command(spec.Get("args").Array()...)...) // the image's entry point
	if own := command(spec.Get("command").Array()...); own != nil {
		args = slices.Concat([]string{harness.Program(n.t, own[0])}, own[1:], args[1:])
	}

	address := func(probe gjson.Result) string { return podIP + ":" + n.port(probe.Get("*.port").String()) }
	c := container{Daemon: fleet.StartDaemon(n.t, address(spec.Get("livenessProbe")), args, env)}
	for _, probe := range spec.Get("[startupProbe,livenessProbe,readinessProbe]").Array() {
		if path := probe.Get("httpGet.path"); path.Exists() {
			fleet.Await(n.t, "the probe of "+path.Str, func() bool { return get(n.t, "http://"+address(probe)+path.Str) != "" })
		} else {
			require.Equal(n.t, c.Addr, address(probe))
		}
	}
	if hook := command(spec.Get("lifecycle.preStop.exec.command").Array()...); hook != nil {
		c.preStop = exec.Command(hook[0], hook[1:]...)
		c.preStop.Env = env
	}
	return c
}

// stop ends a container as a kubelet does.
func (c container) stop(t *testing.T) {
	if c.preStop != nil {
		output, err := c.preStop.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	require.Zero(t, c.End(syscall.SIGTERM))
}
