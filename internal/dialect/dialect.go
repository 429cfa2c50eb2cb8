// Package dialect knows the wire formats. It splits a request body into the elements that a
// provider renders, finds the texts in them, and spells the edits that other packages decide on.
package dialect

import (
	"net/url"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// A Dialect is one wire format.
type Dialect struct {
	Name      string
	Operation string // gen_ai.operation.name
	Usage     usage.Format
	// Settings are the paths of the parameters, besides the model, whose change costs the cache.
	Settings []string
	// MaxTokens are the paths that may hold the output budget. The last is the one to add.
	MaxTokens []string
	// Deltas is set if a request can continue a conversation that the provider holds.
	Deltas bool

	// endpoint recognises a path of this dialect.
	endpoint func(path string) (Endpoint, bool)
	layout   layout
	// message reads one entry of the conversation.
	message func(b *builder, v jsonspan.Value)
	// isDelta reports whether the request leaves out history that the provider holds.
	isDelta     func(r *Request) bool
	toolChanges func([]ToolChange) (message string, betas []string, rest []ToolChange)
	spelling
	// unavailable is the body of a retryable error, with %s for a quoted message.
	unavailable string
}

// layout says where the elements of a body are, by the name of the member that leads to them.
type layout map[string]place

type place struct {
	section Section
	// inside is set if the member only wraps the place: it is an object, or an array of them.
	inside layout
}

var dialects = []*Dialect{Converse, Gemini, Anthropic, Chat, Responses}

// Purpose says what an endpoint does with a conversation.
type Purpose uint8

// The purposes.
const (
	Generate Purpose = iota
	CountTokens
	Compact
)

// An Endpoint is what a request's path says about it.
type Endpoint struct {
	Dialect *Dialect
	Purpose Purpose
	Model   string // if the path names it
	Stream  bool   // if the path asks for it
}

// Detect recognises a model endpoint by the end of its path, which is escaped and has no query.
func Detect(path string) (Endpoint, bool) {
	path = strings.TrimSuffix(path, "/")
	for _, d := range dialects {
		if e, ok := d.endpoint(path); ok {
			e.Dialect = d
			return e, true
		}
	}
	return Endpoint{}, false
}

// modelIn returns the model between marker and the last separator of path, and what follows that.
func modelIn(path, marker string, separator byte) (model, action string) {
	_, rest, _ := strings.Cut(path, marker)
	at := strings.LastIndexByte(rest, separator)
	if at < 0 {
		return "", ""
	}
	model, _ = url.PathUnescape(rest[:at])
	return model, rest[at+1:]
}

// Unavailable returns an error body, in the dialect's own format, that clients retry.
func (d *Dialect) Unavailable(message string) []byte {
	return []byte(strings.Replace(d.unavailable, "%s", jsonspan.Quote(message), 1))
}
