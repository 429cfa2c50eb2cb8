package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/telemetry/dashboard"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

func TestHandler(t *testing.T) {
	get := func(path string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		dashboard.Handler(new(report.Live)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		return w
	}
	for path, contentType := range map[string]string{"/": "text/html", "/app.js": "javascript", "/style.css": "text/css", "/api/report": "application/json"} {
		require.Contains(t, get(path).Header().Get("Content-Type"), contentType)
	}
	require.Contains(t, get("/").Header().Get("Content-Security-Policy"), "default-src 'none'")
	require.Equal(t, http.StatusNotFound, get("/missing").Code)
}
