//go:build integration

package export_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
)

const monitoring = "../../k8s/monitoring/"

func TestAlertRules(t *testing.T) {
	out, err := exec.Command("promtool", "test", "rules", monitoring+"alerts_test.yaml").CombinedOutput()
	require.NoError(t, err, string(out))
}

// startPrometheus returns the URL of a Prometheus that scrapes target.
func startPrometheus(t *testing.T, target string) string {
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: mesh, scrape_interval: 500ms, static_configs: [{targets: [%q]}]}]", target)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	prometheus := exec.CommandContext(t.Context(), "prometheus", "--config.file="+filepath.Join(dir, "config.yaml"),
		"--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+free.Addr().String(), "--log.level=error")
	prometheus.Stderr = t.Output()
	require.NoError(t, prometheus.Start())
	t.Cleanup(func() { _ = prometheus.Wait() })
	return "http://" + free.Addr().String()
}

func requireData(t require.TestingT, prometheus, query string) {
	response, err := http.PostForm(prometheus+"/api/v1/query", url.Values{"query": {query}})
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Regexp(t, `^-?\d`, gjson.GetBytes(body, "data.result.0.value.1").Str, "%s gave %s", query, body)
}

func TestGrafanaAndAlertsFindTheirDataInPrometheus(t *testing.T) {
	setEnv(t)
	sdk, recorder := start(t)
	recorder.Observe(func() telemetry.State {
		return telemetry.State{PolicyHash: "abc", TargetHitRatio: 0.99, StoreHealthy: true}
	})
	oddlyNamed := sample.Hit()
	oddlyNamed.Workload, oddlyNamed.Priced = "z\"\\\n\xff}", false
	mesh := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, record := range []*telemetry.Record{sample.Hit(), sample.Full(), sample.Unknown(), oddlyNamed} {
			recorder.Record(r.Context(), record)
		}
		sdk.Metrics.ServeHTTP(w, r)
	}))
	defer mesh.Close()
	prometheus := startPrometheus(t, mesh.Listener.Addr().String())
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		requireData(t, prometheus, "rate(prefixmesh_requests_total[1m]) > 0")
	}, time.Minute, 200*time.Millisecond)

	dashboard, err := os.ReadFile(monitoring + "grafana-dashboard.json")
	require.NoError(t, err)
	require.True(t, gjson.ValidBytes(dashboard))
	queries := gjson.GetBytes(dashboard, "panels.#.targets.#.expr|@flatten").Array()
	require.NotEmpty(t, queries)
	variables := strings.NewReplacer("$__range", "1h", "$__rate_interval", "1m", "$workload", ".*")
	for _, query := range queries {
		requireData(t, prometheus, variables.Replace(query.Str))
	}

	// The rules' own tests make up their series, and so cannot notice a renamed metric or label.
	alerts, err := os.ReadFile(monitoring + "alerts.yaml")
	require.NoError(t, err)
	exposed := scrape(sdk)
	for _, name := range regexp.MustCompile(`prefixmesh_\w+`).FindAllString(string(alerts)+string(dashboard), -1) {
		require.Regexp(t, `\b`+name+`\b`, exposed)
	}
}
