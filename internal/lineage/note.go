package lineage

import (
	"encoding/binary"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/planner"
)

// NoteTTL is how long a note is worth keeping: longer than any cache lasts.
const NoteTTL = 48 * time.Hour

// A note is an outline as the store keeps it for other replicas and later runs: a version byte, the
// numbers below, then the marks of tools, system prompt and messages, all little-endian. A note of
// another version is ignored.
const noteVersion = 1

type noteNumber int

const (
	conversationNumber noteNumber = iota
	turnNumber
	atNumber
	tokensNumber
	choiceNumber
	ttlNumber
	promptNumber
	cachedNumber
	servedByNumber
	modelNumber
	attributionNumber
	toolCountNumber
	systemCountNumber
	hashNumbers
	settingNumbers = hashNumbers + 6
	noteNumbers    = settingNumbers + maxSettings
)

// Note returns the id of the request's note, and what writes it. A delta has none.
func (f *Finding) Note() (id [16]byte, note func() string) {
	if f.outline.anchors[0] == (jsonspan.Hash{}) {
		return id, nil
	}
	return f.outline.anchors[0].Bytes(), f.outline.encode
}

func (o *outline) encode() string {
	h, outcome := o.head, o.Outcome()
	headMarked := uint64(0)
	if outcome.HeadMarked {
		headMarked = 1
	}
	numbers := [noteNumbers]uint64{
		o.Conversation, uint64(o.Turn), uint64(o.At.UnixMilli()), uint64(o.Tokens),
		uint64(outcome.Choice)<<1 | headMarked, uint64(outcome.TTL / time.Second), uint64(outcome.Prompt), uint64(outcome.Cached),
		uint64(outcome.ServedBy), uint64(h.model), uint64(h.attribution), uint64(len(h.tools)), uint64(len(h.system)),
		h.toolsID.Hi, h.toolsID.Lo, h.systemID.Hi, h.systemID.Lo, o.chain.Hi, o.chain.Lo,
	}
	for i, setting := range h.settings {
		numbers[int(settingNumbers)+i] = uint64(setting)
	}
	b := append(make([]byte, 0, 160+markSize*(len(h.tools)+len(h.system)+len(o.marks))), noteVersion)
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	for _, marks := range [][]mark{h.tools, h.system, o.marks} {
		for _, m := range marks {
			b = binary.LittleEndian.AppendUint32(b, m.identity)
			b = binary.LittleEndian.AppendUint16(b, m.essence)
			b = binary.LittleEndian.AppendUint16(b, m.label)
		}
	}
	return string(b)
}

func decodeOutline(note string) (*outline, bool) {
	if note == "" || note[0] != noteVersion {
		return nil, false
	}
	b := []byte(note[1:])
	var n [noteNumbers]uint64
	for i := range n {
		value, size := binary.Uvarint(b)
		if size <= 0 {
			return nil, false
		}
		n[i], b = value, b[size:]
	}
	marks := make([]mark, len(b)/markSize)
	for i := range marks {
		m := b[i*markSize:]
		marks[i] = mark{binary.LittleEndian.Uint32(m), binary.LittleEndian.Uint16(m[4:]), binary.LittleEndian.Uint16(m[6:])}
	}
	tools, system := n[toolCountNumber], n[systemCountNumber]
	if tools > uint64(len(marks)) || system > uint64(len(marks))-tools {
		return nil, false
	}
	hash := func(i noteNumber) jsonspan.Hash { return jsonspan.Hash{Hi: n[hashNumbers+i], Lo: n[hashNumbers+i+1]} }
	h := &head{
		headKey: headKey{toolsID: hash(0), systemID: hash(2), model: uint32(n[modelNumber]), attribution: uint32(n[attributionNumber])},
		// Copies, because the head outlives the outline.
		tools: append([]mark(nil), marks[:tools]...), system: append([]mark(nil), marks[tools:tools+system]...),
	}
	for i := range h.settings {
		h.settings[i] = uint32(n[int(settingNumbers)+i])
	}
	marks = marks[tools+system:]
	return &outline{marks: marks, Trace: &Trace{
		Conversation: n[conversationNumber], Turn: int(n[turnNumber]), At: time.UnixMilli(int64(n[atNumber])),
		Tokens: int64(n[tokensNumber]), head: h, messages: len(marks), chain: hash(4),
		outcome: Outcome{
			Choice: planner.Choice(n[choiceNumber] >> 1), HeadMarked: n[choiceNumber]&1 == 1, TTL: time.Duration(n[ttlNumber]) * time.Second,
			Prompt: int64(n[promptNumber]), Cached: int64(n[cachedNumber]), ServedBy: uint32(n[servedByNumber]),
		},
	}}, true
}
