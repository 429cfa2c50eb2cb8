package stabilize

import (
	"slices"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

func (d *decision) absorbTools(sent, seen headCopy) bool {
	from, to, _ := d.doc.Run(dialect.Catalog)
	changes, ok := toolChanges(sent.elements, seen.elements, elementsOf(d.doc, dialect.Catalog, from, to))
	if !ok || len(changes) == 0 || d.route.Stabilize.Tools != "hold" {
		return ok && len(changes) == 0
	}
	// A model that was told in words that a tool is gone must be told in words that it is back.
	inWords := slices.ContainsFunc(d.state.Notes, func(n note) bool { return n.About == "tools" && n.Text != "" && d.doc.Dialect == dialect.Anthropic })
	var native note
	if at, ok := d.placeForMessage(); ok && d.profile.ToolChanges && !inWords {
		native = note{At: at, About: "tools"}
		native.Message, native.Betas, changes = d.doc.Dialect.ToolChanges(changes)
	}
	var lines []string
	for _, c := range changes {
		switch {
		case c.Removed:
			lines = append(lines, "The tool "+jsonspan.Quote(c.Name)+" is no longer available. Do not call it.")
		case c.Definition != "" || d.removedNatively():
			return false
		default:
			lines = append(lines, "The tool "+jsonspan.Quote(c.Name)+" is available again.")
		}
	}
	if native.Message != "" && !d.add(native) {
		return false
	}
	return len(lines) == 0 || d.tell("tools", strings.Join(lines, "\n"))
}

func (d *decision) removedNatively() bool {
	return slices.ContainsFunc(d.state.Notes, func(n note) bool { return len(n.Betas) > 0 })
}

// toolChanges lists the tools that went and came. It fails if one was edited, or a name is not unique.
func toolChanges(sent, seen, now []element) (changes []dialect.ToolChange, ok bool) {
	byName := func(tools []element) map[string]string {
		essences := make(map[string]string, len(tools))
		for _, t := range tools {
			essences[t.label] = t.essence
		}
		return essences
	}
	catalogue, before, after := byName(sent), byName(seen), byName(now)
	if len(before) != len(seen) || len(after) != len(now) {
		return nil, false
	}
	for _, t := range seen {
		if essence, kept := after[t.label]; !kept {
			changes = append(changes, dialect.ToolChange{Name: jsonspan.UnquoteString(t.label), Removed: true})
		} else if essence != t.essence {
			return nil, false
		}
	}
	for _, t := range now {
		if _, had := before[t.label]; had {
			continue
		}
		change := dialect.ToolChange{Name: jsonspan.UnquoteString(t.label)}
		if essence, listed := catalogue[t.label]; !listed {
			change.Definition = t.json
		} else if essence != t.essence {
			return nil, false
		}
		changes = append(changes, change)
	}
	return changes, true
}
