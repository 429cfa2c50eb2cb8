package report

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"
	"unique"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

const (
	maxRecent          = 200
	shownRecent        = 50
	maxSteps           = 200
	maxConversations   = 256 // followed at once
	shownConversations = 40
)

// details holds the few requests and conversations that a report shows singly.
type details struct {
	recent, compactions latest
	conversations       map[string]*Conversation
}

// intern shares one copy of a word from a small vocabulary.
func intern(s string) string { return unique.Make(telemetry.Label(s)).Value() }

func stepOf(r *telemetry.Record) Step {
	s := Step{
		Time: r.Start, Turn: r.Turn, Prefix: intern(r.Prefix), Cache: intern(r.Cache),
		Input: Count(r.Tokens.Input), CacheRead: Count(r.Tokens.CacheRead), CacheWrite: Count(r.Tokens.CacheWrite),
	}
	if kind := causeOf(r); kind != "" {
		s.Break = &Break{Kind: intern(kind), Title: causes[kind].title, At: own(r.ChangedAt), Owner: intern(r.TaxOwner), TaxTokens: r.TaxTokens}
		if r.Priced {
			s.Break.Tax = r.Tax
		}
	}
	return s
}

func (d *details) record(r *telemetry.Record) {
	request := Request{
		Step: stepOf(r), Workload: own(r.Workload), Model: own(r.Model), Route: own(r.Route),
		Conversation: own(r.Conversation), Status: r.Status, Error: own(r.Error), Bypass: own(r.Bypass),
		Output: Count(r.Tokens.Output), Removed: r.CompactedTokens, Window: r.Window,
	}
	if r.Priced {
		request.Cost = new(r.Cost)
	}
	d.recent.add(&request)
	if isCompaction(r) {
		d.compactions.add(&request)
	}
	if r.Conversation != "" && r.Generates() {
		c := Conversation{ID: request.Conversation, Workload: request.Workload, Model: request.Model, Requests: 1}
		if b := request.Break; b != nil {
			c.Tax, c.TaxTokens = b.Tax, b.TaxTokens
		}
		d.follow(&c, request.Step)
	}
}

// follow adds the sums of part, and the steps, to the conversation with its id.
func (d *details) follow(part *Conversation, steps ...Step) {
	c := d.conversations[part.ID]
	if c == nil {
		if d.conversations == nil {
			d.conversations = map[string]*Conversation{}
		}
		if len(d.conversations) >= maxConversations {
			d.forgetHalf()
		}
		c = &Conversation{ID: part.ID, Workload: part.Workload, Model: part.Model}
		d.conversations[c.ID] = c
	}
	c.Requests += part.Requests
	c.Tax += part.Tax
	c.TaxTokens += part.TaxTokens
	for _, step := range steps {
		c.Steps = keepNewest(c.Steps, step, maxSteps)
	}
}

func (c *Conversation) lastSeen() time.Time { return c.Steps[len(c.Steps)-1].Time }

func costliestFirst(a, b *Conversation) int {
	if order := cmp.Or(cmp.Compare(b.Tax, a.Tax), cmp.Compare(b.TaxTokens, a.TaxTokens), cmp.Compare(b.Requests, a.Requests)); order != 0 {
		return order
	}
	return latestFirst(a, b)
}

func latestFirst(a, b *Conversation) int {
	if order := b.lastSeen().Compare(a.lastSeen()); order != 0 {
		return order
	}
	return cmp.Compare(a.ID, b.ID)
}

// ranked returns the costliest conversations, and after them the rest, latest first.
func (d *details) ranked() []*Conversation {
	all := slices.SortedFunc(maps.Values(d.conversations), costliestFirst)
	slices.SortFunc(all[min(len(all), shownConversations*3/4):], latestFirst)
	return all
}

func (d *details) forgetHalf() {
	for _, c := range d.ranked()[maxConversations/2:] {
		delete(d.conversations, c.ID)
	}
}

// add takes what falls in the query's range from the details of another source.
func (d *details) add(q Query, recent, compactions []Request, conversations []Conversation) {
	for to, from := range map[*latest][]Request{&d.recent: recent, &d.compactions: compactions} {
		for _, r := range slices.Backward(from) {
			if q.covers(r.Time) {
				to.add(&r)
			}
		}
	}
	for _, c := range conversations {
		steps := slices.DeleteFunc(slices.Clone(c.Steps), func(s Step) bool { return !q.covers(s.Time) })
		if len(steps) < len(c.Steps) {
			c.Requests, c.Tax, c.TaxTokens = int64(len(steps)), 0, 0
			for _, s := range steps {
				if s.Break != nil {
					c.Tax, c.TaxTokens = c.Tax+s.Break.Tax, c.TaxTokens+s.Break.TaxTokens
				}
			}
		}
		if len(steps) > 0 {
			d.follow(&c, steps...)
		}
	}
}

// latest keeps the newest requests, oldest first, in whatever order they come.
type latest struct{ requests []*Request }

func (l *latest) add(r *Request) { l.requests = keepNewest(l.requests, r, maxRecent) }

// newest returns up to n requests, newest first.
func (l *latest) newest(n int) []Request {
	list := []Request{}
	for _, r := range slices.Backward(l.requests[max(len(l.requests)-n, 0):]) {
		list = append(list, *r)
	}
	return list
}

func (s Step) began() time.Time { return s.Time }

// keepNewest inserts item into a list that is in order of time, and drops the oldest past limit.
func keepNewest[T interface{ began() time.Time }](list []T, item T, limit int) []T {
	at, began := len(list), item.began()
	if at > 0 && list[at-1].began().After(began) {
		at = sort.Search(at, func(i int) bool { return list[i].began().After(began) })
	}
	if len(list) < limit {
		return slices.Insert(list, at, item)
	}
	if at == 0 {
		return list
	}
	return slices.Insert(list[1:], at-1, item)
}
