package simulator

import (
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// A seal is what a signature vouches for.
type seal struct {
	prefix   uint64 // all that was rendered before the message, other than reasoning
	thought  uint64
	previous uint64 // the signature before this one, so that gaps are noticed
}

const signaturePrefix = "U2ltU2ln" // tells our signatures from those in recordings

// sign includes the id of the reply, so that no two signatures are equal.
func (s seal) sign(id string) string {
	var raw []byte
	for _, word := range [...]uint64{s.prefix, s.thought, s.previous, xxh3.HashString(id)} {
		raw = binary.BigEndian.AppendUint64(raw, word)
	}
	return signaturePrefix + base64.StdEncoding.EncodeToString(raw)
}

// unseal opens a signature of ours. A damaged one opens to a seal that fits nothing.
func unseal(signature string) (s seal, ours bool) {
	encoded, ours := strings.CutPrefix(signature, signaturePrefix)
	if !ours {
		return seal{}, false
	}
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) != 32 {
		return seal{thought: 1}, true
	}
	return seal{binary.BigEndian.Uint64(raw), binary.BigEndian.Uint64(raw[8:]), binary.BigEndian.Uint64(raw[16:])}, true
}

// reasoningMemory holds what is needed to check reasoning that carries no seal of its own.
type reasoningMemory struct {
	foreign map[uint64]seal   // by signature, as first seen
	byCall  map[uint64]uint64 // the Chat reasoning that came with a call of ours
}

func (m *reasoningMemory) check(q *request, ignoreForeign bool) *rejection {
	switch {
	case q.rules.signed:
		return m.checkSignatures(q, ignoreForeign)
	case q.rules.needsReasoning && q.dialect == chat && len(q.toolNames) > 0:
		return m.checkReturned(q)
	case q.rules.signedCalls && q.dialect == gemini:
		return q.checkSignedCalls()
	}
	return nil
}

// checkSignatures also leaves in q the seal for the reply.
func (m *reasoningMemory) checkSignatures(q *request, ignoreForeign bool) *rejection {
	drops := q.dialect == responses || q.root["thinking"].Get("block_binding.prefix_mismatch_behavior").Str == "drop_block"
	var running, beforeTurn, previous uint64
	firstSeen := map[uint64]seal{}
	for i := range q.blocks {
		b := &q.blocks[i]
		if b.role == roleAssistant && (i == 0 || q.blocks[i-1].role != roleAssistant) {
			beforeTurn = running
		}
		if b.opens != 0 && (b.kind != kindReasoning || q.dialect != responses) {
			running = mix(running, b.opens)
		}
		if b.kind != kindReasoning && !b.hidden {
			running = mix(running, b.loose)
		}
		if b.kind != kindReasoning || b.signature == "" {
			continue
		}
		key := xxh3.HashString(b.signature)
		signed, known := unseal(b.signature)
		if !known && !ignoreForeign {
			if signed, known = m.foreign[key]; !known {
				firstSeen[key] = seal{beforeTurn, b.thought, previous}
			}
		}
		switch {
		case !known:
		case signed.thought != b.thought && q.dialect != responses: // there the text is only a summary
			return invalid("thinking_modified", "%s: Invalid `signature` in `thinking` block", b.path())
		case !q.rules.bound || signed.prefix == beforeTurn && (previous == 0 || previous == signed.previous):
		case drops:
			b.hidden = true
			q.dropped = append(q.dropped, *b)
			continue
		default:
			return invalid("thinking_binding", "%s: Invalid `signature` in `thinking` block. The block is bound to a different conversation.", b.path())
		}
		previous = key
	}
	if !q.countOnly {
		for key, signed := range firstSeen {
			m.foreign[key] = signed
		}
	}
	q.seal = seal{prefix: running, previous: previous}
	return nil
}

func (m *reasoningMemory) checkReturned(q *request) *rejection {
	var returned uint64
	for i := range q.blocks {
		b := &q.blocks[i]
		if b.opens != 0 {
			returned = b.thought
		}
		issued := m.byCall[b.call]
		switch {
		case b.kind != kindCall || issued == 0:
		case returned == 0:
			return invalid("reasoning_missing", "%s: The `reasoning_content` in the thinking mode must be passed back to the API.", b.path())
		case returned != issued && q.rules.needsAllOfIt:
			return invalid("reasoning_modified", "%s: The `reasoning_content` must be passed back unchanged.", b.path())
		}
	}
	return nil
}

func (m *reasoningMemory) remember(q *request) {
	if q.rules.needsReasoning {
		for _, call := range q.reply.Calls {
			m.byCall[callKey(call.ID)] = thoughtKey(q.reply.Reasoning)
		}
	}
}

// checkSignedCalls wants a signature on the first call of each step since the user last spoke.
func (q *request) checkSignedCalls() *rejection {
	for i, b := range slices.Backward(q.blocks) {
		if b.role == roleUser && b.kind == kindText {
			break
		}
		if b.kind == kindCall && b.signature == "" && (b.opens != 0 || q.blocks[i-1].kind != kindCall) {
			return invalid("thought_signature_missing", "%s: Function call is missing a thought_signature", b.path())
		}
	}
	return nil
}
