// Package keepalive sends the cheap reads that keep an idle conversation's cache warm. It holds
// bodies and credentials in memory only, within each route's bound, and spends within its budget.
package keepalive

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/prefixmesh/prefixmesh/policy"
)

const (
	tick        = time.Second
	concurrency = 8
	readTimeout = time.Minute
	// A read that is this late would find the cache gone, and pay to write it again.
	maxLateness  = 20 * time.Second
	responseSize = 1 << 20
)

// A Read is the request that renews one conversation's cache.
type Read struct {
	// Key is what Drop knows it by.
	Key    any
	Route  string
	URL    *url.URL
	Header http.Header
	Body   string
	// Estimate is what one read should cost, in dollars.
	Estimate float64
	// Due says when the next read should be made, if it is worth making.
	Due func(reads int) (time.Time, bool)
	// Limits returns the route's limits, or nil if it no longer wants reads.
	Limits func() *policy.KeepAlive
	// Done takes the result, and returns what the read cost and whether it found the cache.
	Done func(Result) (cost float64, warm bool)

	due   time.Time
	reads int
}

// A Result is the answer to one read.
type Result struct {
	Start    time.Time
	Duration time.Duration
	Sent     int
	Status   int // zero if there was no answer
	Body     []byte
}

// account is what one route holds and has spent.
type account struct {
	bytes int64
	day   int64
	spent float64
}

// A Keeper is safe for concurrent use.
type Keeper struct {
	transport http.RoundTripper
	now       func() time.Time
	ctx       context.Context
	stop      context.CancelFunc
	started   sync.Once
	running   sync.WaitGroup
	// sending lets a caller with a clock of its own know that every due read has been made.
	sending sync.Mutex

	mu       sync.Mutex
	held     map[any]*Read
	accounts map[string]*account
}

// New returns a Keeper that does nothing until it holds a read.
func New(transport http.RoundTripper, now func() time.Time) *Keeper {
	ctx, stop := context.WithCancel(context.Background())
	return &Keeper{transport: transport, now: now, ctx: ctx, stop: stop, held: map[any]*Read{}, accounts: map[string]*account{}}
}

// Close abandons every read.
func (k *Keeper) Close() {
	k.stop()
	k.started.Do(func() {})
	k.running.Wait()
}

// Hold schedules a read, if it is worth making and there is room for it.
func (k *Keeper) Hold(r *Read) {
	limits, worth := r.Limits(), false
	if r.due, worth = r.Due(0); !worth || limits == nil {
		return
	}
	for _, name := range [...]string{"Host", "Content-Length", "Content-Encoding", "Accept-Encoding", "Connection", "Traceparent", "Tracestate", "Idempotency-Key"} {
		r.Header.Del(name)
	}
	r.Header.Set("Accept", "application/json")
	k.started.Do(func() { k.running.Go(k.run) })
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.accounts[r.Route] == nil {
		k.accounts[r.Route] = &account{}
	}
	if a := k.accounts[r.Route]; a.bytes+int64(len(r.Body)) <= limits.MaxBytes {
		a.bytes += int64(len(r.Body))
		k.held[r.Key] = r
	}
}

// Drop forgets a read, because its conversation has gone on.
func (k *Keeper) Drop(key any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drop(key)
}

func (k *Keeper) drop(key any) {
	if r := k.held[key]; r != nil {
		k.accounts[r.Route].bytes -= int64(len(r.Body))
		delete(k.held, key)
	}
}

// Next returns when the earliest read is due.
func (k *Keeper) Next() (due time.Time, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range k.held {
		if !ok || r.due.Before(due) {
			due, ok = r.due, true
		}
	}
	return due, ok
}

func (k *Keeper) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-k.ctx.Done():
			return
		case <-ticker.C:
			k.SendDue()
		}
	}
}

// SendDue makes the reads that are due, and waits for them.
func (k *Keeper) SendDue() {
	k.sending.Lock()
	defer k.sending.Unlock()
	var due []*Read
	k.mu.Lock()
	for key, r := range k.held {
		if r.Limits() == nil {
			k.drop(key)
		} else if !r.due.After(k.now()) {
			due = append(due, r)
		}
	}
	k.mu.Unlock()
	slices.SortFunc(due, func(a, b *Read) int { return a.due.Compare(b.due) })
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, r := range due {
		group.Go(func() error {
			if k.afford(r) {
				cost, warm := r.Done(k.send(r))
				k.reschedule(r, cost, warm)
			}
			return nil
		})
	}
	_ = group.Wait() // no read returns an error
}

// afford sets a read's estimated cost aside, or drops the read.
func (k *Keeper) afford(r *Read) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	a, now, limits := k.accounts[r.Route], k.now(), r.Limits()
	if day := now.Unix() / (24 * 60 * 60); day != a.day {
		a.day, a.spent = day, 0
	}
	if k.held[r.Key] != r || limits == nil || a.spent+r.Estimate > limits.DailyBudget || now.Sub(r.due) > maxLateness {
		k.drop(r.Key)
		return false
	}
	a.spent += r.Estimate
	return true
}

func (k *Keeper) reschedule(r *Read, cost float64, warm bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.accounts[r.Route].spent += max(cost-r.Estimate, 0)
	r.reads++
	worth := false
	if r.due, worth = r.Due(r.reads); !warm || !worth {
		k.drop(r.Key)
	}
}

func (k *Keeper) send(r *Read) Result {
	result, began := Result{Start: k.now(), Sent: len(r.Body)}, time.Now()
	ctx, cancel := context.WithTimeout(k.ctx, readTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL.String(), strings.NewReader(r.Body))
	if err != nil {
		return result
	}
	request.Header = r.Header
	// A transport follows no redirect, so the credential reaches no other host.
	if response, err := k.transport.RoundTrip(request); err == nil {
		defer response.Body.Close()
		result.Status = response.StatusCode
		result.Body, _ = io.ReadAll(io.LimitReader(response.Body, responseSize)) // a cut body has unknown usage
	}
	result.Duration = time.Since(began)
	return result
}
