// Package dashboard serves the embedded page that draws a report.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed page
var files embed.FS

// contentPolicy lets the page load only its own files, and forbids it to turn a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Handler serves the page at / and, at /api/report, the report that it draws: a *report.Live.
// The page's links are relative, so it also works under a prefix that is stripped.
func Handler(report http.Handler) http.Handler {
	page, _ := fs.Sub(files, "page") // fails only for a malformed name
	static := http.FileServerFS(page)
	mux := http.NewServeMux()
	mux.Handle("GET /api/report", report)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		static.ServeHTTP(w, r)
	})
	return mux
}
