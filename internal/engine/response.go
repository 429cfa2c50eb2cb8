package engine

import (
	"net/http"
	"strings"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/coding"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// ErrorBodyLimit is how much of an error's body is searched for the name of a hint.
const ErrorBodyLimit = 32 << 10

type response struct {
	reader   *usage.Reader
	streamed bool
	filter   *usage.ChunkFilter
	// errorBody is gathered if the error may be about one of our hints.
	errorBody     []byte
	errorEncoding string
	// healed is the hint that was left out of a retry, after a response with status refusedWith.
	healed      hints.Kinds
	refusedWith int
	finished    bool
}

// MayHeal reports whether a response with this status may be the refusal of one of our hints.
func (x *Exchange) MayHeal(status int) bool { return x.placed != 0 && hints.CanRefuse(status) }

// heal stops the hint that an error complains of, and reports whether there was one.
func (x *Exchange) heal(contentEncoding string, body []byte) bool {
	body, _ = coding.Decode(contentEncoding, body, 16*ErrorBodyLimit) // what does not decode names no hint
	if x.healed = hints.Refused(x.placed, body); x.healed == 0 {
		return false
	}
	x.engine.refusals.Set(x.hintTarget(), x.healed, true, x.record.Start)
	x.record.Healed = x.healed.Names(x.profile.Marker)[0]
	x.engine.config.Logger.Warn("the upstream refused a hint, and gets it no more for this model",
		"hint", x.record.Healed, "upstream", x.record.Host, "model", x.record.Model)
	return true
}

// Retry returns the request without our hints if an error was about one of them. The door sends it
// in place of showing that error to Respond.
func (x *Exchange) Retry(status int, contentEncoding string, errorBody []byte) (Outbound, bool) {
	if !x.heal(contentEncoding, errorBody) {
		return Outbound{}, false
	}
	x.placed, x.refusedWith, x.warm, x.plan.Choice, x.plan.Head = 0, status, nil, 0, 0
	x.noteCaching()
	return x.outbound(x.fallback.edits), true
}

// Respond takes the response's status and headers, before the client sees them. It reports whether
// the door must pass the body through Filter, which changes its length.
func (x *Exchange) Respond(status int, header Header) (filters bool) {
	x.record.Status = status
	if !x.WantsResponse() {
		return false
	}
	if status == x.refusedWith {
		// The request fails without our hints too, so it was only quoted back.
		x.engine.refusals.Set(x.hintTarget(), x.healed, false, x.record.Start)
		x.record.Healed = ""
	}
	contentType, encoding := header.Get("content-type"), header.Get("content-encoding")
	switch {
	case status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge || status == http.StatusUnprocessableEntity:
		x.receipt.Withdraw(x.ctx)
	case status/100 == 2:
		x.reader = usage.NewReader(x.endpoint.Dialect.Usage, contentType, encoding)
		x.streamed = x.record.Stream || x.endpoint.Stream
		if x.placed&hints.AskUsage != 0 && coding.IsIdentity(encoding) && !strings.Contains(contentType, "json") {
			x.filter = &usage.ChunkFilter{}
		}
	}
	x.errorEncoding = encoding
	return x.filter != nil
}

// Filter returns what the client gets in place of a chunk, which may be the chunk itself or nothing.
func (x *Exchange) Filter(chunk []byte, last bool) []byte {
	if x.filter == nil {
		return chunk
	}
	kept := x.filter.Filter(chunk)
	if last {
		if held := x.filter.Flush(); len(held) > 0 {
			return append(kept[:len(kept):len(kept)], held...)
		}
	}
	return kept
}

// Observe takes a chunk of the response as the provider sent it, and does not keep it.
func (x *Exchange) Observe(chunk []byte) {
	switch {
	case len(chunk) == 0:
	case x.reader != nil:
		if x.streamed && x.record.FirstChunk == 0 {
			x.record.FirstChunk = time.Since(x.began)
		}
		x.reader.Write(chunk)
	case x.MayHeal(x.record.Status):
		x.errorBody = append(x.errorBody, chunk[:min(len(chunk), ErrorBodyLimit-len(x.errorBody))]...)
	}
}
