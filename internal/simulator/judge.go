package simulator

import (
	"fmt"
	"slices"
	"sync"
)

// A Judge counts the prefix breaks that something between client and provider caused: wherever two
// requests agree as the client sent them, they must agree as they were received. Markers, JSON spelling and
// a string against a lone text block are no differences.
//
// It compares leading runs of blocks, and also each message block together with the one before it, so that a
// text must keep its form even after the client has changed something earlier.
//
// The zero value is ready, and safe for concurrent use. Use one Judge per upstream and tenant.
type Judge struct {
	// HeldHeads allows for stabilisers and first-turn instructions, which treat the same opening differently
	// in different conversations: leading runs then count only once they include something the model wrote.
	HeldHeads bool

	mu       sync.Mutex
	forms    map[uint64]form
	requests int
	breaks   []Break
}

type form struct {
	received uint64
	request  int
}

// A Break is a request that contradicts an earlier one. Requests are numbered from 1.
type Break struct {
	Request int
	Earlier int
	At      string // the first block that differs, such as messages.4
}

func (b Break) String() string {
	return fmt.Sprintf("request %d differs from request %d at %s", b.Request, b.Earlier, b.At)
}

// Observe takes one request: its path, the body that the client sent and the body that the provider
// received, both uncompressed. A change is counted once, and the new form is expected from then on.
func (j *Judge) Observe(path string, sent, received []byte) error {
	at, known := endpointOf(path)
	if !known {
		return fmt.Errorf("%s is not a model endpoint", path)
	}
	before, err := parse(at.dialect, sent)
	if err != nil {
		return fmt.Errorf("as sent: %w", err)
	}
	after, err := parse(at.dialect, received)
	if err != nil {
		return fmt.Errorf("as received: %w", err)
	}
	j.compare(before, after)
	return nil
}

func (j *Judge) compare(before, after *prompt) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.forms == nil {
		j.forms = map[uint64]form{}
	}
	j.requests++
	broken := false
	expect := func(b *block, key, got uint64) {
		if earlier, ok := j.forms[key]; ok && earlier.received != got && earlier.request != j.requests && !broken {
			broken = true
			j.breaks = append(j.breaks, Break{j.requests, earlier.request, b.path()})
		}
		j.forms[key] = form{got, j.requests}
	}
	delta := before.root["previous_response_id"].Str != "" || before.root["thread"].Get("type").Str == "continue"
	answered := !j.HeldHeads
	calls := map[uint64]uint64{}
	var sentRun, receivedRun, previous uint64
	next := 0
	receive := func() uint64 {
		b := &after.blocks[next]
		next, receivedRun = next+1, mix(mix(receivedRun, b.opens), b.exact)
		return b.exact
	}
	expectRun := func(b *block, key uint64) {
		if answered && !delta {
			expect(b, key, receivedRun)
		}
	}
	for i := range before.blocks {
		b := &before.blocks[i]
		var got uint64 // stays zero if the block was dropped
		for end := counterpart(b, after.blocks, next); next <= end; {
			got = receive()
		}
		sentRun = mix(mix(sentRun, b.opens), b.exact)
		answered = answered || b.role == roleAssistant
		expectRun(b, sentRun)
		if i+1 == len(before.blocks) || before.blocks[i+1].role == roleAssistant {
			// What was added at the end of a turn must still be there when the model's answer follows.
			for next < len(after.blocks) && after.blocks[next].role != roleAssistant {
				receive()
			}
			expectRun(b, sentRun+1)
		}
		if b.kind == kindCall {
			calls[b.call] = b.exact
		}
		switch {
		case b.kind == kindResult && b.call != 0: // with its call, since ids can be mere counters
			expect(b, ^mix(calls[b.call], b.exact), got)
		case b.role == roleAssistant || b.kind == kindResult:
			expect(b, ^mix(previous, b.exact), got)
		}
		previous = b.exact
	}
}

// counterpart returns the index of the received block, at or after from, that a sent block became. It
// returns less than from if the block was dropped.
func counterpart(sent *block, received []block, from int) int {
	const mostInserted = 64
	for from < len(received) && received[from].section < sent.section {
		from++
	}
	window := received[from:min(len(received), from+mostInserted)]
	alike := func(b block) bool {
		return b.section == sent.section && b.kind == sent.kind && b.role == sent.role &&
			b.call == sent.call && b.attribution == sent.attribution
	}
	if sent.section == inMessages && sent.role != roleAssistant && sent.kind != kindResult {
		// Such text is never shaped, but other text may have been inserted before it.
		if i := slices.IndexFunc(window, func(b block) bool { return b.exact == sent.exact || b.role == roleAssistant }); i >= 0 && alike(window[i]) {
			return from + i
		}
	}
	for i, b := range window {
		if alike(b) {
			return from + i
		}
		if b.role == roleAssistant { // what the model wrote is never an insertion
			break
		}
	}
	return -1
}

// Breaks returns the breaks so far, at most one per request.
func (j *Judge) Breaks() []Break {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.breaks)
}
