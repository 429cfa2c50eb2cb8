package engine

import (
	"context"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/keepalive"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/usage"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// Why a request is forwarded unprocessed, or refused.
const (
	BypassOff          = "off"
	BypassNotModel     = "unknown_endpoint"
	BypassUpgrade      = "upgrade"
	BypassEmpty        = "empty_body"
	BypassTooLarge     = "too_large"
	BypassOverloaded   = "overloaded"
	BypassBodyMode     = "body_mode"
	BypassObservedOnly = "observability_mode"

	bypassSigned      = "signed_request"
	bypassUndecodable = "undecodable"
	bypassInvalid     = "invalid_json"
	bypassShape       = "unknown_shape"
	bypassTooComplex  = "too_complex"
	bypassStoreDown   = "store_unavailable"
	bypassBug         = "internal_error"
)

// How long a request waits for room in the body budget.
const budgetWait = 2 * time.Second

// Header is a request's or a response's headers. Names are asked for in lower case.
type Header interface {
	Get(name string) string
	Clone() http.Header
}

// A Head is what a door knows about a request before its body.
type Head struct {
	Door   string
	Method string
	Host   string
	Path   string // escaped, with the query
	Header Header
	// ByPrefix is set if the path's prefix, not the host, says where the request is going.
	ByPrefix bool
	// HostIsUpstream is set if Host, port included, is where the request is going, and not a listener of the door's.
	HostIsUpstream bool
	// FixedResponse is set if the door cannot take anything out of the response.
	FixedResponse bool
}

// A Reply is an answer that the mesh gives in the provider's place.
type Reply struct {
	Status int
	Header map[string]string
	Body   []byte
}

// An Exchange is one request and its response. It is not safe for concurrent use.
type Exchange struct {
	engine *Engine
	ctx    context.Context
	head   Head
	policy *policy.Policy
	record telemetry.Record
	began  time.Time // by the wall clock, for durations

	endpoint dialect.Endpoint
	destination
	tenant    string
	profile   *provider.Profile
	reserved  int64
	overdrawn bool

	// What Rewrite leaves for the response.
	receipt  guard.Receipt
	desk     guard.Desk
	finding  lineage.Finding
	turn     planner.Turn
	plan     planner.Plan
	survey   hints.Survey
	placed   hints.Kinds
	removed  int64 // bytes of text that forms took out
	legacy   string
	fallback fallback
	warm     *keepalive.Read
	// mayContinue is set if a later request can name this one's response in place of its history.
	mayContinue bool
	// justHeld is set if a stabiliser absorbed a change that came with this very request.
	justHeld bool

	response
}

// Begin starts an exchange, which must be finished. The policy in force now holds for all of it.
func (e *Engine) Begin(ctx context.Context, head Head) *Exchange {
	x := &Exchange{engine: e, ctx: ctx, head: head, policy: e.config.Policy.Policy(), began: time.Now()}
	x.record = telemetry.Record{Start: e.config.Now(), Door: head.Door, Workload: x.workload(), Tokens: usage.NoTokens()}
	if !trace.SpanContextFromContext(ctx).IsValid() && head.Header.Get("traceparent") != "" {
		x.ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{
			"traceparent": head.Header.Get("traceparent"), "tracestate": head.Header.Get("tracestate"),
		})
	}
	if x.policy.TenantHeader != "" {
		x.tenant = head.Header.Get(x.policy.TenantHeader)
	}
	path, _, _ := strings.Cut(head.Path, "?")
	isModel := false
	if head.Method == http.MethodPost {
		x.endpoint, isModel = dialect.Detect(path)
	}
	x.resolve(x.endpoint.Model)
	switch {
	case x.Upgrades():
		x.endpoint, x.record.Bypass = dialect.Endpoint{}, BypassUpgrade
	case !isModel:
		x.record.Bypass = BypassNotModel
	case x.route.Mode == policy.Off && !x.policy.NeedsModel(x.target("")):
		x.record.Bypass = BypassOff
	}
	return x
}

func (x *Exchange) workload() string {
	name := x.head.Header.Get("x-prefixmesh-workload")
	if name == "" {
		name = x.engine.config.Workload
	}
	if name == "" {
		name = x.head.Header.Get("user-agent")
		if end := strings.IndexAny(name, "/ "); end >= 0 {
			name = name[:end]
		}
	}
	if name == "" {
		return "unknown"
	}
	return telemetry.Label(name)
}

// Upgrades reports whether the request asks to leave HTTP. An offer of HTTP/2 does not count.
func (x *Exchange) Upgrades() bool {
	upgrade := x.head.Header.Get("upgrade")
	return upgrade != "" && upgrade != "h2c" || x.head.Method == http.MethodConnect
}

// IsModel reports whether the request goes to a model endpoint.
func (x *Exchange) IsModel() bool { return x.endpoint.Dialect != nil }

// WantsBody reports whether the door should read the body and call Rewrite.
func (x *Exchange) WantsBody() bool { return x.record.Bypass == "" }

// WantsResponse reports whether the door should show the response's body to Observe.
func (x *Exchange) WantsResponse() bool { return x.IsModel() && x.record.Bypass != BypassOff }

// Intercept returns the answer to a request that is better not forwarded, or nil. A WebSocket
// would hide a conversation, and some clients fall back to HTTP at once when they get 426.
func (x *Exchange) Intercept() *Reply {
	path, _, _ := strings.Cut(x.head.Path, "?")
	if x.record.Bypass != BypassUpgrade || x.route.Mode == policy.Off || !x.policy.Catalog().RefusesWebSocket(x.provider, path) {
		return nil
	}
	x.record.Bypass, x.record.Status = "upgrade_refused", http.StatusUpgradeRequired
	return &Reply{
		Status: http.StatusUpgradeRequired, Header: map[string]string{"content-type": "application/json"},
		Body: []byte(`{"error":{"message":"prefixmesh takes this endpoint over HTTP, not WebSocket","type":"invalid_request_error"}}`),
	}
}

// Private reports whether a request header is for the mesh alone, and must not go upstream.
func (x *Exchange) Private(name string) bool {
	const prefix = "x-prefixmesh-"
	if len(name) < len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) {
		return false
	}
	// Removing a header that a signature covers would fail the request.
	return !x.signed() || !strings.Contains(x.head.Header.Get("authorization"), strings.ToLower(name))
}

func (x *Exchange) signed() bool {
	return strings.HasPrefix(x.head.Header.Get("authorization"), "AWS4-") || strings.Contains(x.head.Path, "X-Amz-Signature=")
}

// Reserve makes room for size bytes of the body in all, waiting a little if need be. If it returns
// a reason, the door must not hold more of the body, and calls Skip.
func (x *Exchange) Reserve(size int64) (bypass string) {
	if size > MaxBody {
		return BypassTooLarge
	}
	e := x.engine
	more := min(size, e.config.BodyBudget) - x.reserved
	if more <= 0 || x.overdrawn {
		return ""
	}
	if !e.budget.TryAcquire(more) {
		ctx, cancel := context.WithTimeout(x.ctx, budgetWait)
		defer cancel()
		// Bodies that each hold a part and wait for more would wait for ever, so one at a time may overdraw.
		if x.reserved > 0 {
			if x.overdrawn = e.overdraft.Acquire(ctx, 1) == nil; x.overdrawn {
				return ""
			}
			return BypassOverloaded
		}
		if e.budget.Acquire(ctx, more) != nil {
			return BypassOverloaded
		}
	}
	x.reserved += more
	e.reserved.Add(more)
	return ""
}

// Release says that the door is done with the request's body. Retry cannot be called after it.
func (x *Exchange) Release() {
	x.fallback.release()
	if x.overdrawn {
		x.engine.overdraft.Release(1)
		x.overdrawn = false
	}
	if x.reserved > 0 {
		x.engine.budget.Release(x.reserved)
		x.engine.reserved.Add(-x.reserved)
		x.reserved = 0
	}
}
