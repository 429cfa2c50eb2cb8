package simulator

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

const threadIdleLimit = 5 * time.Minute

// conversations is the state kept for requests that send only what is new: Anthropic's threads and
// OpenAI's previous_response_id. Histories share their common blocks, so memory is linear in them.
type conversations struct {
	byID  map[string]*conversation
	nodes map[uint64]*node
}

type conversation struct {
	head      []block // a thread's tools and system, with their markers
	toolNames []string
	topMarker digest
	last      *node
	used      time.Time
}

type node struct {
	block
	parent *node
}

// restore puts the stored part of the conversation before the request's own messages.
func (c *conversations) restore(q *request) *rejection {
	thread := q.root["thread"]
	if q.dialect == messages && thread.Exists() && !q.hasBeta("message-threads") {
		return invalid("thread_beta", "thread: Extra inputs are not permitted")
	}
	head, own := q.split()
	var stored *conversation
	switch previous := q.root["previous_response_id"].Str; {
	case q.dialect == messages && thread.Get("type").Str == "continue":
		stored = c.byID[thread.Get("previous_message_id").Str]
		switch {
		case q.root["system"].Exists() || q.root["tools"].Exists():
			return invalid("thread_head", "system and tools cannot be sent when continuing a thread")
		case stored == nil || q.now.Sub(stored.used) > threadIdleLimit:
			return &rejection{http.StatusNotFound, "thread_not_found", "thread_not_found: send the whole conversation again"}
		case stored.topMarker != valueDigest(q.root[cacheControl]):
			return invalid("thread_marker_changed", "the top-level cache_control cannot change within a thread")
		}
		head, q.toolNames, stored.used = stored.head, stored.toolNames, q.now
	case q.dialect == responses && previous != "":
		if stored = c.byID[previous]; stored == nil {
			return invalid("previous_response_not_found", "Previous response not found.")
		}
	default:
		return nil
	}
	var history []block
	for n := stored.last; n != nil; n = n.parent {
		history = append(history, n.block)
	}
	slices.Reverse(history)
	q.blocks = slices.Concat(head, history, own)
	return nil
}

func (p *prompt) split() (head, history []block) {
	at := slices.IndexFunc(p.blocks, func(b block) bool { return b.section == inMessages })
	if at < 0 {
		at = len(p.blocks)
	}
	return p.blocks[:at], p.blocks[at:]
}

func (c *conversations) save(q *request, output []block) {
	head, history := q.split()
	stored := &conversation{used: q.now}
	switch {
	case q.dialect == messages && q.root["thread"].Exists():
		stored.head, stored.topMarker = slices.Clone(head), valueDigest(q.root[cacheControl])
		for _, name := range q.toolNames {
			stored.toolNames = append(stored.toolNames, strings.Clone(name))
		}
	case q.dialect != responses || q.root["store"].Raw == "false":
		return
	}
	var key uint64
	for _, b := range slices.Concat(history, output) {
		key = mix(mix(key, b.opens), b.exact)
		if c.nodes[key] == nil {
			// The clone lets go of the body that the signature was cut from.
			b.markers, b.hidden, b.signature = nil, false, strings.Clone(b.signature)
			c.nodes[key] = &node{b, stored.last}
		}
		stored.last = c.nodes[key]
	}
	c.byID[q.id] = stored
}
