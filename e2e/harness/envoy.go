package harness

import (
	"encoding/json"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// Object is a part of Envoy's configuration.
type Object = map[string]any

// EnvoyOptions say how a test's Envoy differs from the shipped one.
type EnvoyOptions struct {
	FailClosed bool
	Upstream   string   // the loopback URL that stands in for every provider; Host still names the provider
	CAFile     string   // to trust, if Upstream is https
	Processors []string // host:port or unix:PATH; if none, an address that refuses connections

	RequestBody   string // a body mode, such as FULL_DUPLEX_STREAMED; as shipped if empty
	ResponseBody  string
	Observability bool   // needs body modes of STREAMED or NONE
	Filter        Object // more settings of the ext_proc filter, such as message_timeout
	HealthChecks  bool   // keeps requests away from dead processors
	Edit          func(bootstrap Object)
}

// An Envoy is a running Envoy.
type Envoy struct {
	*Process
	URL      string // to which an agent adds /anthropic, /openai and so on
	adminURL string
}

// StartEnvoy starts Envoy from a shipped file, on free ports, and waits until it is ready.
func StartEnvoy(t testing.TB, options EnvoyOptions) *Envoy {
	t.Helper()
	name := "sidecar.yaml"
	if options.FailClosed {
		name = "sidecar-fail-closed.yaml"
	}
	text, err := os.ReadFile(filepath.Join(Root(), "envoy", name))
	require.NoError(t, err)
	var bootstrap Object
	require.NoError(t, yaml.Unmarshal(text, &bootstrap))

	listen, admin := FreeAddr(t), FreeAddr(t)
	Find(bootstrap, "admin")["address"] = address(t, admin)
	listener := Find(bootstrap, "static_resources", "listeners", 0)
	listener["address"], listener["enable_reuse_port"] = address(t, listen), false
	options.editFilter(Find(listener, "filter_chains", 0, "filters", 0, "typed_config", "http_filters", 0, "typed_config"))
	for _, cluster := range Find(bootstrap, "static_resources")["clusters"].([]any) {
		options.editCluster(t, cluster.(Object))
	}
	if options.Edit != nil {
		options.Edit(bootstrap)
	}
	text, err = json.Marshal(bootstrap)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "envoy.json")
	require.NoError(t, os.WriteFile(file, text, 0o600))

	e := &Envoy{URL: "http://" + listen, adminURL: "http://" + admin}
	e.Process = newProcess(t, e.adminURL+"/ready", []string{
		Program(t, "envoy"), "--config-path", file, "--disable-hot-restart", "--concurrency", "2",
		"--log-level", "warn", "--file-flush-interval-msec", "20",
	}, nil)
	e.Start()
	return e
}

// Find follows keys and list indexes from an object.
func Find(from Object, path ...any) Object {
	var at any = from
	for _, step := range path {
		if index, ok := step.(int); ok {
			at = at.([]any)[index]
		} else {
			at = at.(Object)[step.(string)]
		}
	}
	return at.(Object)
}

func (o EnvoyOptions) editFilter(filter Object) {
	for key, mode := range map[string]string{"request_body_mode": o.RequestBody, "response_body_mode": o.ResponseBody} {
		if mode != "" {
			Find(filter, "processing_mode")[key] = mode
		}
	}
	filter["observability_mode"] = o.Observability
	for key, value := range o.Filter {
		filter[key] = value
	}
}

func (o EnvoyOptions) editCluster(t testing.TB, cluster Object) {
	t.Helper()
	targets := o.Processors
	if cluster["name"] != "prefixmesh" {
		upstream, err := url.Parse(o.Upstream)
		require.NoError(t, err)
		require.True(t, net.ParseIP(upstream.Hostname()).IsLoopback(), "Upstream must be a loopback URL")
		targets, cluster["type"] = []string{upstream.Host}, "STATIC"
		if upstream.Scheme == "https" {
			Find(cluster, "transport_socket", "typed_config", "common_tls_context", "validation_context", "trusted_ca")["filename"] = o.CAFile
		} else {
			delete(cluster, "transport_socket")
		}
	} else if o.HealthChecks {
		cluster["health_checks"] = []Object{{
			"timeout": "2s", "interval": "0.1s", "no_traffic_interval": "0.1s",
			"unhealthy_threshold": 1, "healthy_threshold": 1, "grpc_health_check": Object{},
		}}
		cluster["common_lb_config"] = Object{"healthy_panic_threshold": Object{"value": 0}}
	}
	if len(targets) == 0 {
		targets = []string{DeadAddr(t)}
	}
	var endpoints []Object
	for _, target := range targets {
		endpoints = append(endpoints, Object{"endpoint": Object{"address": address(t, target)}})
	}
	Find(cluster, "load_assignment")["endpoints"] = []Object{{"lb_endpoints": endpoints}}
}

func address(t testing.TB, target string) Object {
	t.Helper()
	if path, ok := strings.CutPrefix(target, "unix:"); ok {
		return Object{"pipe": Object{"path": path}}
	}
	host, port, err := net.SplitHostPort(target)
	require.NoError(t, err)
	return Object{"socket_address": Object{"address": host, "port_value": json.Number(port)}}
}

// AccessLog waits until the access log has at least count lines, and returns all of them.
func (e *Envoy) AccessLog(count int) []gjson.Result {
	e.t.Helper()
	return jsonLines(e.t, count, e.Output)
}

// Stat returns a counter or gauge, such as http.agents.ext_proc.failure_mode_allowed.
func (e *Envoy) Stat(name string) int {
	e.t.Helper()
	stats, err := get(e.adminURL + "/stats")
	require.NoError(e.t, err)
	_, rest, found := strings.Cut("\n"+stats, "\n"+name+": ")
	require.True(e.t, found, "Envoy has no statistic %s", name)
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.Atoi(text)
	require.NoError(e.t, err)
	return value
}
