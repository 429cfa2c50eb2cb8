package stabilize

import (
	"context"
	"strconv"
	"strings"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// A headCopy is the tools or the system prompt of one request, without markers, which always come
// from the current request. The ledger keeps it once for all the conversations that share it.
//
// Stored, it is fields with a NUL between them, which JSON cannot contain: "list" or "value", the
// section, then three fields for each element.
type headCopy struct {
	inList   bool
	section  string
	elements []element
}

type element struct {
	json string
	// label is a tool's name or a system text, as a JSON string.
	label string
	// essence is equal for tools that differ only in key order.
	essence string
}

func elementsOf(doc *dialect.Request, role dialect.Role, from, to int) (elements []element) {
	for i := from; i < to; i++ {
		it := doc.Items[i]
		if it.Has(dialect.Unrendered | dialect.Attribution) {
			continue
		}
		label := doc.Prose
		if role == dialect.Catalog {
			label = doc.ToolName
		}
		elements = append(elements, element{doc.Unmarked(i), jsonspan.Quote(label(i)), strconv.FormatUint(uint64(it.Essence), 36)})
	}
	return elements
}

func copyHead(doc *dialect.Request, role dialect.Role, from, to int) string {
	section, inList := doc.InList(from)
	fields := []string{"value", strconv.Itoa(int(section))}
	if inList {
		fields[0] = "list"
	}
	for _, e := range elementsOf(doc, role, from, to) {
		fields = append(fields, e.json, e.label, e.essence)
	}
	return strings.Join(fields, "\x00")
}

func (c *Conversation) copyID(role dialect.Role, identity jsonspan.Hash) guard.Digest {
	return jsonspan.HashOfString(c.doc.Dialect.Name + about(role)).Then(identity).Bytes()
}

func (c *Conversation) copyOf(ctx context.Context, role dialect.Role, identity jsonspan.Hash) (h headCopy, ok bool) {
	stored, _ := c.session.Fetch(ctx, c.copyID(role, identity))
	fields := strings.Split(stored, "\x00")
	if len(fields) < 5 {
		return h, false
	}
	h.inList, h.section = fields[0] == "list", fields[1]
	for fields = fields[2:]; len(fields) >= 3; fields = fields[3:] {
		h.elements = append(h.elements, element{fields[0], fields[1], fields[2]})
	}
	return h, true
}

// fits reports whether the copy can take the place of the run of items at from.
func (h headCopy) fits(doc *dialect.Request, from int) bool {
	section, _ := doc.InList(from)
	return h.section == strconv.Itoa(int(section)) && (h.inList || !doc.Items[from].Has(dialect.Attribution))
}

func about(role dialect.Role) string {
	if role == dialect.Catalog {
		return "tools"
	}
	return "system"
}
