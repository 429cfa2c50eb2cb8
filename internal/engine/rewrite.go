package engine

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/coding"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/stabilize"
	"github.com/prefixmesh/prefixmesh/policy"
)

// Outbound is what to do with a request.
type Outbound struct {
	// Edits, in order, turn the client's bytes into the Size bytes that go upstream. A door makes
	// them as it sends, which spares a copy of the body.
	Edits []jsonspan.Edit
	Size  int
	// Header holds headers to set, and to remove where the value is empty.
	Header map[string]string
	// Reply is not nil if the request must not be forwarded.
	Reply *Reply
}

func (o *Outbound) set(name, value string) {
	if o.Header == nil {
		o.Header = map[string]string{}
	}
	o.Header[name] = value
}

// fallback is a request with its content edits and without its hints.
type fallback struct {
	body []byte
	// replaced is set if body is not the client's bytes, and owned then holds it if it is pooled.
	replaced bool
	owned    *[]byte
	edits    []jsonspan.Edit
	betas    []string
}

func (f *fallback) release() {
	buffer.Put(f.owned)
	*f = fallback{}
}

// Rewrite decides what goes upstream. The body must not change until Release.
func (x *Exchange) Rewrite(body []byte) (out Outbound) {
	started := time.Now()
	x.record.BytesIn, x.record.BytesOut = len(body), len(body)
	defer func() {
		if recover() != nil {
			// The panic's value is left out, since it might quote the prompt.
			x.engine.config.Logger.Error("a request was not processed because of a bug", "stack", string(debug.Stack()))
			x.placed, out = 0, x.unreadable(bypassBug, body)
		}
		x.record.Overhead = time.Since(started)
	}()
	if x.signed() && x.record.Bypass == "" {
		x.record.Bypass = bypassSigned
	}
	doc, out := x.parse(body)
	if doc == nil {
		return out
	}
	defer func() { doc.Release() }()

	content, reply := x.decideContent(doc)
	if reply != nil {
		return Outbound{Reply: reply}
	}
	x.fallback = fallback{body: doc.Body, replaced: &doc.Body[0] != &body[0], edits: content.edits, betas: content.applied.Betas}
	if content.restructured {
		doc = x.restructure(doc, content.edits)
		if markers := content.applied.Remark(doc); len(markers) > 0 {
			doc = x.restructure(doc, markers)
		}
	}
	if x.endpoint.Purpose != dialect.Generate {
		return x.outbound(x.fallback.edits)
	}
	if x.edits() && !x.untouchable() {
		limit := stabilize.LimitFirstTurn(doc, x.route.Request.FirstTurnMaxTokens)
		x.fallback.edits = append(x.fallback.edits, limit...)
		x.credit(len(limit) > 0, "request.first_turn")
	}
	out = x.outbound(x.hint(slices.Clone(x.fallback.edits), doc))
	x.holdWarm(doc, body, out)
	return out
}

// Watch is Rewrite for a body that has gone upstream as it was, for the given reason.
func (x *Exchange) Watch(body []byte, bypass string) {
	x.record.Bypass = bypass
	x.Rewrite(body)
}

// untouchable reports whether the client's bytes go upstream whatever the engine decides.
func (x *Exchange) untouchable() bool {
	return x.record.Bypass != "" && x.record.Bypass != bypassStoreDown
}

// parse returns the request, or what to do without it.
func (x *Exchange) parse(body []byte) (*dialect.Request, Outbound) {
	if len(body) == 0 {
		x.record.Bypass = cmp.Or(x.record.Bypass, BypassEmpty)
		return nil, Outbound{}
	}
	decoded, err := coding.Decode(x.head.Header.Get("content-encoding"), body, MaxBody)
	switch {
	case errors.Is(err, coding.ErrTooLarge) || len(decoded) > MaxBody:
		return nil, x.unreadable(BypassTooLarge, nil)
	case err != nil:
		return nil, x.unreadable(bypassUndecodable, nil)
	}
	if bypass := x.Reserve(int64(len(decoded))); bypass != "" {
		return nil, x.unreadable(bypass, decoded)
	}
	if tap := x.engine.config.Tap; tap != nil {
		header := x.head.Header.Clone()
		header.Del("Content-Encoding")
		header.Set("Host", x.head.Host)
		tap(x.head.Method, x.head.Path, header, decoded)
	}

	doc, err := x.engine.parser.Parse(x.endpoint.Dialect, x.tenant, decoded)
	if err != nil {
		x.learnModel(gjson.GetBytes(decoded, "model").Str)
		bypass := bypassInvalid
		if errors.Is(err, dialect.ErrShape) {
			bypass = bypassShape
		} else if errors.Is(err, jsonspan.ErrTooComplex) {
			bypass = bypassTooComplex
		}
		return nil, x.unreadable(bypass, decoded)
	}
	if x.learnModel(doc.Param("model").Str); x.route.Mode == policy.Off {
		doc.Release()
		x.record.Bypass = BypassOff
		return nil, Outbound{}
	}
	x.record.Stream = doc.Param("stream").Type == gjson.True
	x.record.MaxTokens, _ = doc.MaxTokens()
	return doc, Outbound{}
}

// learnModel routes the request again if the body names a model. Only at Azure do both path and
// body name one, and there the path holds a deployment's name.
func (x *Exchange) learnModel(model string) {
	if model != "" && (x.endpoint.Model == "" || x.endpoint.Dialect == dialect.Chat) {
		x.resolve(model)
	}
}

// Skip is Rewrite for a body that the door cannot hold or change, for the given reason. start is as
// much of its beginning as the door has.
func (x *Exchange) Skip(bypass string, size int64, start []byte) *Reply {
	x.record.BytesIn = int(max(size, 0))
	x.record.BytesOut = x.record.BytesIn
	x.learnModel(gjson.GetBytes(start[:min(len(start), PeekSize)], "model").Str)
	if x.head.Door == "proxy" && x.record.Model == "" && x.policy.NeedsModel(x.target("")) {
		return x.Refuse(bypass) // a guess could send the credential to another provider
	}
	return x.unreadable(bypass, nil).Reply
}

// MayEdit reports whether the request may get edits that its conversation will depend on.
func (x *Exchange) MayEdit() bool { return !x.signed() && x.edits() || x.hasForms() }

func (x *Exchange) hasForms() bool {
	session := x.openSession()
	defer session.Close()
	session.Recall(x.ctx)
	return session.HasEdits() && !x.signed()
}

// unreadable forwards a body that could not be parsed, unless it may have reasoning that is bound
// to forms. body is nil if there is none to look at.
func (x *Exchange) unreadable(bypass string, body []byte) Outbound {
	watching := x.untouchable()
	x.record.Bypass = bypass
	if x.route.Mode == policy.Off {
		x.record.Bypass = BypassOff
		return Outbound{}
	}
	signable := x.endpoint.Dialect != dialect.Chat && x.endpoint.Dialect != dialect.Gemini
	maySign := body == nil || bytes.Contains(body, []byte(`"signature"`)) || bytes.Contains(body, []byte(`"encrypted_content"`))
	if !watching && signable && maySign && (x.binds() || x.record.Model == "") && x.hasForms() {
		return Outbound{Reply: x.Refuse(bypass)}
	}
	return Outbound{}
}

// Refuse returns the answer to a request that could not be read and must not go on unread.
func (x *Exchange) Refuse(bypass string) *Reply {
	x.record.Bypass = bypass
	return x.unavailable("prefixmesh could not read this request (" + bypass + "), and it is not safe to forward unread")
}

// binds reports whether signed reasoning may be bound to its prefix. Of an unknown provider it may.
func (x *Exchange) binds() bool { return x.profile.BoundReasoning || x.provider == provider.Generic }

func (x *Exchange) unavailable(message string) *Reply {
	x.record.Status, x.record.BytesOut = http.StatusServiceUnavailable, 0
	return &Reply{
		Status: http.StatusServiceUnavailable, Body: x.endpoint.Dialect.Unavailable(message),
		Header: map[string]string{
			"content-type": "application/json", "retry-after": "1", "x-should-retry": "true",
			"x-amzn-errortype": "ServiceUnavailableException",
		},
	}
}

func (x *Exchange) openSession() *guard.Session {
	return x.engine.ledger.Open(guard.Request{
		Upstream: x.scope, Tenant: x.tenant, Retention: x.policy.Retention,
		Edits: x.edits(), ReadOnly: x.endpoint.Purpose != dialect.Generate, Signed: x.untouchable(),
	})
}

// restructure makes the edits that add or replace elements, and returns the result parsed, so that
// hints are planned on what the provider will see. It releases doc.
func (x *Exchange) restructure(doc *dialect.Request, edits []jsonspan.Edit) *dialect.Request {
	body := jsonspan.Splice(doc.Body, edits)
	next, err := x.engine.parser.Parse(doc.Dialect, x.tenant, *body)
	if err != nil {
		panic("an edit broke the request")
	}
	doc.Release()
	buffer.Put(x.fallback.owned)
	x.fallback = fallback{body: *body, replaced: true, owned: body, betas: x.fallback.betas}
	x.finding.Added = -1
	return next
}

// outbound returns the request with these edits, and the headers that go with the result.
func (x *Exchange) outbound(edits []jsonspan.Edit) (out Outbound) {
	f := &x.fallback
	if x.record.BytesOut = x.record.BytesIn; len(edits) == 0 && f.owned == nil {
		return Outbound{Size: x.record.BytesIn}
	}
	if f.replaced {
		body := jsonspan.Splice(f.body, edits)
		edits = []jsonspan.Edit{{Span: jsonspan.Span{End: int32(x.record.BytesIn)}, Text: string(*body)}}
		buffer.Put(body)
	}
	out.Edits, out.Size = edits, jsonspan.Order(edits, x.record.BytesIn)
	x.record.BytesOut = out.Size
	for _, name := range [...]string{"content-encoding", "content-md5", "content-digest"} {
		if x.head.Header.Get(name) != "" {
			out.set(name, "")
		}
	}
	if x.placed&hints.AskUsage != 0 {
		out.set("accept-encoding", "identity") // so that the extra chunk can be taken out
	}
	if len(f.betas) > 0 {
		betas := strings.FieldsFunc(strings.Join(x.head.Header.Clone().Values("Anthropic-Beta"), ","), func(r rune) bool { return r == ',' || r == ' ' })
		for _, beta := range f.betas {
			if !slices.Contains(betas, beta) {
				betas = append(betas, beta)
			}
		}
		out.set("anthropic-beta", strings.Join(betas, ","))
	}
	return out
}
