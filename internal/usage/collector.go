package usage

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	maxFinishReasons = 8
	openingEvents    = 3 // how long to look for the id and model of a stream
)

// A collector gathers what the documents of one response say.
type collector struct {
	format   Format
	result   Result
	counts   counts
	fallback counts // from a second place in the response, for what counts lacks
	zeroed   bool   // a later event set a positive count to zero
	excuse   string // why usage may have been missed
	events   int
	ended    bool
	deferred []byte // the latest event that holds only running totals
}

// deliver passes on a gathered event, and empties it for the next.
func (c *collector) deliver(d *document) {
	if d.tooLarge {
		c.lose(problemTooLarge)
	} else {
		c.event(d.buf)
	}
	d.reset()
}

// event takes one event of a stream. Nearly all are text, which a search for a few bytes rules out.
func (c *collector) event(data []byte) {
	if data = skipSpace(data); len(data) == 0 {
		return
	}
	if data[0] != '{' {
		c.ended = c.ended || bytes.HasPrefix(data, []byte("[DONE]"))
		return
	}
	c.events++
	opening := c.events <= openingEvents && c.result.ID == ""
	switch c.format {
	case Anthropic:
		if mattersToAnthropic(data) {
			c.parse(data)
		}
	case Responses:
		if mattersToResponses(data) {
			c.responsesEvent(gjson.Parse(view(data)))
		}
	case Chat:
		c.chunk(data, opening || hasValue(data, `finish_reason"`), hasValue(data, `usage"`))
	case Gemini:
		c.chunk(data, opening || hasValue(data, `Reason"`), hasValue(data, `TokenCount"`))
	case Converse:
		c.parse(data)
	}
}

// chunk handles the formats in which every event may repeat the totals. Only the last repeat is parsed.
func (c *collector) chunk(data []byte, notable, hasUsage bool) {
	switch {
	case notable, hasValue(data, `error"`), hasUsage && (len(c.result.FinishReasons) > 0 || len(data) > maxKept):
		c.parseDeferred()
		c.parse(data)
	case hasUsage:
		c.deferred = append(c.deferred[:0], data...)
	}
}

func (c *collector) parseDeferred() {
	if len(c.deferred) > 0 {
		c.parse(c.deferred)
		c.deferred = c.deferred[:0]
	}
}

func (c *collector) parse(data []byte) {
	doc := gjson.Parse(view(data))
	switch c.format {
	case Anthropic:
		c.anthropic(doc)
	case Chat:
		c.chat(doc)
	case Responses:
		c.response(doc)
	case Gemini:
		c.gemini(doc)
	case Converse:
		c.converse(doc)
	}
}

func (c *collector) take(n counts) { c.zeroed = c.counts.overlay(n) || c.zeroed }

// lose notes a part of the response that could not be read. The output counted so far may be stale.
func (c *collector) lose(problem string) {
	c.parseDeferred()
	c.excuse = problem
	c.counts[output], c.counts[reasoning] = absent, absent
}

func (c *collector) finishReason(v gjson.Result) {
	r := &c.result
	if isIdentifier(v.Str, 48) && len(r.FinishReasons) < maxFinishReasons && !slices.Contains(r.FinishReasons, v.Str) {
		r.FinishReasons = append(r.FinishReasons, strings.Clone(v.Str))
	}
}

func (c *collector) fail(typeCandidates ...string) {
	c.result.ErrorType, c.ended = errorType(typeCandidates...), true
}

// errorMember takes the value of an "error" key.
func (c *collector) errorMember(v gjson.Result) {
	if v.Str != "" || v.IsObject() && v.Get("*").Exists() {
		c.fail(v.Get("status").Str, v.Get("code").String(), v.Get("type").Str)
	}
}

// transformations takes the notices of earlier reasoning that the provider dropped.
func (c *collector) transformations(list gjson.Result) {
	members(list, func(_ string, t gjson.Result) {
		kind := t.Get("type").Str
		dropped := kind == "thinking_dropped" || kind == "reasoning" && t.Get("action").Str == "removed"
		// Dropping at a turn boundary is routine, and must not hide another reason.
		if so := c.result.DroppedReasoning; dropped && (so == "" || so == "turn_boundary") {
			c.result.DroppedReasoning = "unspecified"
			keep(&c.result.DroppedReasoning, t.Get("reason"))
		}
	})
}

// settle validates the counts and completes the result.
func (c *collector) settle() {
	c.parseDeferred()
	n := c.counts
	if n[input] == absent && c.fallback != noCounts() {
		n = c.fallback
	}
	n[cacheRead] = n[cacheRead].orElse(c.fallback[cacheRead])
	n[output] = n[output].orElse(c.fallback[output])
	n.normalize(c.format)
	n.crossCheck()

	r := &c.result
	switch {
	case slices.Contains(n[:total], invalid):
		r.Problem = problemInvalid
	case slices.Contains(n[:total], conflicting), c.zeroed:
		r.Problem = problemConflict
	case n[input] == absent, n[output] == absent:
		r.Problem = cmp.Or(c.excuse, problemAbsent)
	}
	for f := range n {
		n[f] = max(n[f], Unknown)
	}
	r.Tokens = Tokens{n[input], n[cacheRead], n[cacheWrite], n[cacheWriteLong], n[output], n[reasoning]}
	r.Context = n[input]
	if n[context] > 0 {
		r.Context = min(n[context], n[input])
	}
}
