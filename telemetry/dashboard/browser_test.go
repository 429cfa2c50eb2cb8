//go:build integration

package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/dashboard"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

var screenshots = flag.String("screenshots", "", "directory in which to save a picture of each page")

// render returns the page's DOM once its scripts have run.
func render(t *testing.T, h http.Handler, query, size string) string {
	server := httptest.NewServer(h)
	defer server.Close()
	args := []string{
		"--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars", "--user-data-dir=" + t.TempDir(),
		"--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--virtual-time-budget=3000", "--window-size=" + size, "--dump-dom",
	}
	if *screenshots != "" {
		args = append(args, "--screenshot="+filepath.Join(*screenshots, filepath.Base(t.Name())+".png"))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log strings.Builder
	chromium := exec.CommandContext(ctx, "chromium", append(args, server.URL+"/"+query)...)
	chromium.Stderr = &log
	dom, err := chromium.Output()
	require.NoError(t, err, log.String())
	require.NotContains(t, log.String(), ":CONSOLE", "a script failed, or broke the content policy")
	return string(dom)
}

func page(records ...*telemetry.Record) http.Handler {
	live := &report.Live{Simulated: len(records) > 0}
	live.Observe(func() telemetry.State {
		return telemetry.State{PolicyHash: "7c1e04ab", TargetHitRatio: 0.9, StoreHealthy: true}
	})
	for _, r := range records {
		live.Record(r)
	}
	return dashboard.Handler(live)
}

func team() http.Handler {
	return page(sample.Team("code-review", "support-bot", "ci-fixer", "refactor", "docs-writer")...)
}

func TestThePageShowsTheReport(t *testing.T) {
	for theme, size := range map[string]string{"light": "1360,1900", "dark": "420,2600"} {
		t.Run(theme, func(t *testing.T) {
			dom := render(t, team(), "?theme="+theme, size)
			for _, want := range []string{
				`data-theme="` + theme, `class="tag unknown">simulated`, `id="empty" hidden`, "200 requests", "Policy 7c1e04ab",
				"A date, time or id changed in the prompt", "<code>stabilize: {system: append}</code>", "5-30 min",
			} {
				require.Contains(t, dom, want)
			}
			require.Equal(t, 40, strings.Count(dom, `<rect class="read"`), "a bar for each turn")
			require.Equal(t, 4, strings.Count(dom, `<path class="tax"`), "a mark for each break")
		})
	}
}

func TestNamesStayText(t *testing.T) {
	const markup = `"><img src=x onerror=alert(1)><script>alert(2)</script>`
	records := sample.Team(markup, strings.Repeat("W", 5000), "\u202egnp.exe\x00\xff", "__proto__", "", "代码审查")
	for _, r := range []*telemetry.Record{sample.Full(), sample.Unknown(), sample.Hit()} {
		r.Start, r.Model, r.ChangedAt, r.Priced = r.Start.Add(time.Hour), markup, markup, false
		records = append(records, r)
	}
	live := new(report.Live)
	live.Observe(func() telemetry.State { return telemetry.State{PolicyError: "policy.yaml:3: unknown key " + markup} })
	for _, r := range records {
		live.Record(r)
	}
	dom := render(t, dashboard.Handler(live), "?theme=dark", "1360,2400")
	require.Contains(t, dom, `>"&gt;&lt;img src=x onerror=alert(1)&gt;&lt;script&gt;alert(2)&lt;/script&gt;</bdi>`)
	require.Contains(t, dom, "policy.yaml:3: unknown key")
	for _, unwanted := range []string{`<img src="x"`, "\u202e", "undefined", "NaN"} {
		require.NotContains(t, dom, unwanted)
	}
}

func TestAnEmptyPageSaysWhatToDo(t *testing.T) {
	dom := render(t, page(), "", "1360,500")
	require.Contains(t, dom, `<section id="empty">`)
	require.Contains(t, dom, `class="tag unknown" hidden="">simulated`)
}

func TestArrowKeysMoveAlongTheTimeline(t *testing.T) {
	// The browser takes no input from its command line, so the page is given one more module.
	mux, inner := http.NewServeMux(), team()
	mux.Handle("/", inner)
	mux.Handle("/real.js", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = "/app.js"
		inner.ServeHTTP(w, r)
	}))
	mux.HandleFunc("/app.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript")
		fmt.Fprint(w, `import "./real.js";
			setTimeout(() => {
				document.getElementById("timeline").focus();
				for (const key of ["Home", "ArrowRight", "ArrowRight"]) document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key}));
			}, 1000);`)
	})
	require.Contains(t, render(t, mux, "", "1360,900"), "<b>Turn 3 ")
}
