package stabilize

import (
	"slices"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
)

// Every checkpoint repeats the notes, so a conversation may gather only so many bytes of them.
const maxNoteBytes = 48 << 10

// A note is something that the mesh added to a conversation, and adds at that place ever after.
type note struct {
	// At is the index of a message, counted from the end of the head.
	At int `json:"at"`
	// About is tools or system, or empty for a first-turn instruction.
	About string `json:"about,omitempty"`
	// Text goes inside the message, or Message, which is JSON, after it.
	Text    string   `json:"text,omitempty"`
	Message string   `json:"message,omitempty"`
	Betas   []string `json:"betas,omitempty"`
}

// A setting is a parameter's default value, in JSON.
type setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// lastUserTurn returns the place of the newest message of the user or a tool.
func (d *decision) lastUserTurn() (at int, ok bool) {
	doc := d.doc
	for at = doc.Prefill - 1; at >= doc.Head && doc.Items[at].Role != dialect.ByModel; at-- {
		if doc.Items[at].Role == dialect.ByUser {
			return at - doc.Head, true
		}
	}
	return 0, false
}

// placeForMessage returns where a system message may go: after a user's turn that ends the request.
func (d *decision) placeForMessage() (at int, ok bool) {
	at, ok = d.lastUserTurn()
	taken := slices.ContainsFunc(d.state.Notes, func(n note) bool { return n.At == at && n.Message != "" })
	return at, ok && !taken && at+d.doc.Head == d.doc.Prefill-1
}

// tell delivers text at the tail, and reports whether it could.
func (d *decision) tell(about, text string) bool {
	if at, ok := d.placeForMessage(); ok && d.profile.SystemMessages && d.doc.Dialect.TakesSystemMessages() {
		return d.add(note{At: at, About: about, Message: d.doc.Dialect.SystemMessage(text)})
	}
	at, ok := d.lastUserTurn()
	return ok && d.add(note{At: at, About: about, Text: text})
}

func (d *decision) add(n note) bool {
	notes, size := append(d.state.Notes, n), 0 //nolint:gocritic // kept only if it fits
	for _, n := range notes {
		size += len(n.Text) + len(n.Message)
	}
	if size <= maxNoteBytes {
		d.state.Notes = notes
	}
	return size <= maxNoteBytes
}
