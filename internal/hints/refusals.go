package hints

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/recent"
)

// A refused hint is tried again after this long, in case the upstream has learned it.
const refusalTime = 24 * time.Hour

// CanRefuse reports whether providers use a status to refuse a hint.
func CanRefuse(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusForbidden || status == http.StatusUnprocessableEntity
}

// The words by which an error names a hint, the more specific first.
var refusalWords = []struct {
	kind  Kinds
	words []string
}{
	{CacheKey, []string{"prompt_cache_key"}},
	{AskUsage, []string{"stream_options", "include_usage"}},
	{LongTTL, []string{".ttl", `"ttl`, "'ttl", " ttl", "`ttl"}},
	{Markers | LongTTL, []string{
		"cache_control", "cache control", "cachecontrol", "cachepoint", "cache point", "prompt_cache_breakpoint",
		"prompt caching", "prompt cache", "cache marker",
	}},
}

// Refused returns those of the placed hints that an error body complains of.
func Refused(placed Kinds, errorBody []byte) Kinds {
	errorBody = bytes.ToLower(errorBody)
	for _, r := range refusalWords {
		for _, word := range r.words {
			if placed&r.kind != 0 && bytes.Contains(errorBody, []byte(word)) {
				return placed & r.kind
			}
		}
	}
	return 0
}

// A Target is one model at one upstream.
type Target struct{ Upstream, Model string }

// Refusals remembers the hints that upstreams have refused. It is safe for concurrent use.
type Refusals struct {
	mu    sync.Mutex // makes each change atomic
	known *recent.Cache[Target, refusal]
}

type refusal struct {
	kinds Kinds
	at    time.Time
}

// NewRefusals returns an empty set.
func NewRefusals() *Refusals { return &Refusals{known: recent.New[Target, refusal](1 << 20)} }

// Of returns the hints that a target must not get.
func (r *Refusals) Of(t Target, now time.Time) Kinds {
	if known, ok := r.known.Get(t); ok && now.Sub(known.at) < refusalTime {
		return known.kinds
	}
	return 0
}

// Set records whether a target refuses some hints.
func (r *Refusals) Set(t Target, kinds Kinds, refused bool, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := r.Of(t, now) &^ kinds
	if refused {
		all |= kinds
	}
	r.known.Put(t, refusal{all, now}, 64+len(t.Model))
}
