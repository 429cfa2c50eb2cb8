package lineage

import (
	"slices"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
)

// What a request's prefix is to its predecessor's.
const (
	First           = "first"
	Extended        = "extended"
	Repeated        = "repeated"
	Forked          = "forked"
	ToolsChanged    = "tools_changed"
	SystemChanged   = "system_changed"
	HistoryChanged  = "history_changed"
	Compacted       = "compacted"
	SettingsChanged = "settings_changed"
)

// The kinds of change that this package tells apart by name.
const (
	toolsReordered = "tools_reordered"
	keyOrder       = "key_order"
	volatileText   = "volatile_text"
	attribution    = "attribution_line"
	compaction     = "compaction"
)

// A Diagnosis says what was seen locally. It proves nothing about the provider's cache.
type Diagnosis struct {
	Prefix    string
	ChangedAt string
	Change    string
	// Offset is how far into a changed system element the first passage that differs begins.
	Offset int
	// Reshaped is the path of the first message that went from a string to a block, or back.
	Reshaped string
	// item is the index of the first item that cannot be read from the cache.
	item int
}

func changed(prefix, at, change string, item int) Diagnosis {
	return Diagnosis{Prefix: prefix, ChangedAt: at, Change: change, item: item}
}

// Broken reports whether something that the predecessor sent has changed.
func (d Diagnosis) Broken() bool {
	return d.Prefix != First && d.Prefix != Extended && d.Prefix != Repeated && d.Prefix != Forked
}

func (s *Search) diagnose(f *Finding, held Held) {
	doc, trace := s.doc, f.Trace
	if doc.Delta {
		f.Prefix, trace.head = First, &head{headKey: s.key}
		if f.Predecessor = s.tip; s.tip != nil {
			f.Prefix, f.Reused, trace.head = Extended, s.tip.Tokens, s.tip.head
			trace.Tokens += s.tip.Tokens - doc.Weight(doc.Head)/BytesPerToken
		}
		return
	}
	f.Predecessor, f.Diagnosis = s.compareMessages(f.outline)
	if f.Predecessor == nil {
		trace.head = s.headFor(nil, held)
		return
	}
	trace.head = s.headFor(f.Predecessor.head, held)
	if change := s.compareHeads(f.Predecessor.head, trace.head); change.Prefix != "" && f.Prefix != Compacted {
		// Two openings with one question are two conversations, unless they differ only in passing.
		passing := slices.Contains([]string{toolsReordered, keyOrder, volatileText, attribution}, change.Change)
		if doc.Opening() && !passing {
			f.Predecessor, f.Diagnosis = nil, Diagnosis{Prefix: First}
			return
		}
		f.Diagnosis = change
	}
	if f.Reused = doc.Weight(f.item) / BytesPerToken; !f.Broken() {
		f.Added = len(doc.Items) - f.item
	}
}

// compareMessages picks the predecessor, and compares all but the heads.
func (s *Search) compareMessages(now *outline) (*Trace, Diagnosis) {
	doc := s.doc
	tail := doc.Tail - doc.Head
	answered := s.tip != nil && s.tip.messages >= tail

	var best candidate
	bestScore, common := 0, 0
	for _, c := range s.candidates {
		same, score := likeness(c.marks, now.marks, c.anchorAt)
		if answered && same < tail {
			continue // another conversation with a turn like this one's
		}
		if score > bestScore || score == bestScore && c.At.After(best.At) {
			best, bestScore, common = c, score, same
		}
	}
	switch {
	case best.outline == nil || s.tip != nil && s.tip.messages > common:
	case common == best.messages:
		if s.tip == nil || s.tip.messages < common {
			s.tip = best.Trace
		}
	case common < len(now.marks) && (best.anchorAt > common || !answered && common < tail):
		// After a fork come new turns. Here known ones follow, or an answer to the changed request.
		return best.Trace, s.messageChange(best.marks, now.marks, common)
	default:
		now.amended = common == best.messages-1 && common == len(now.marks)-1
		if s.tip == nil || !answered {
			return best.Trace, Diagnosis{Prefix: Forked, item: doc.Head + common}
		}
	}
	if s.tip != nil {
		return s.tip, s.continuation(now, best)
	}
	return s.afterCompaction()
}

// likeness returns how many marks two lists begin with in common, and a score that also counts
// those that agree further on, in place or counting back from the anchor.
func likeness(before, now []mark, anchorAt int) (common, score int) {
	for i := range min(len(before), len(now)) {
		if before[i].identity == now[i].identity {
			if score++; common == i {
				common++
			}
		}
	}
	shifted := common
	for i, j := len(before)-1, anchorAt; i >= common && j >= common && before[i].identity == now[j].identity; i, j = i-1, j-1 {
		shifted++
	}
	return common, max(score, shifted, 1)
}

func (s *Search) continuation(now *outline, sibling candidate) Diagnosis {
	d := Diagnosis{Prefix: Forked, item: s.doc.Head + s.tip.messages}
	switch {
	case s.tip.messages == now.messages:
		d.Prefix = Repeated
	case s.tip.follow(now.chain) && (sibling.outline == nil || sibling.messages <= s.tip.messages):
		d.Prefix = Extended
	}
	// Some models tell a string from a lone text block. That is no break unless usage says so.
	if before, ok := s.tracker.outlines.Get(s.anchorsAt(d.item)[0].key); ok && before.Trace == s.tip {
		for i, m := range before.marks {
			if (m.label^now.marks[i].label)&plain != 0 {
				d.Reshaped = s.doc.Path(s.doc.Head + i)
				break
			}
		}
	}
	return d
}

// afterCompaction handles a request that has no message in common with a known one.
func (s *Search) afterCompaction() (*Trace, Diagnosis) {
	doc := s.doc
	var before *Trace
	if s.query.Session != "" {
		before, _ = s.tracker.traces.Get(s.sessionKey())
	}
	asked := before != nil && before.amended && before.head.systemID == s.key.systemID && before.messages > len(doc.Items)-doc.Head
	if doc.Head == len(doc.Items) || !asked && !doc.Any(dialect.Compaction) {
		return nil, Diagnosis{Prefix: First}
	}
	return before, changed(Compacted, doc.Path(doc.Head), compaction, doc.Head)
}

func (s *Search) messageChange(before, now []mark, at int) Diagnosis {
	item := s.doc.Head + at
	d := Diagnosis{Prefix: HistoryChanged, ChangedAt: s.doc.Path(item), Change: "message_edited", item: item}
	was, is := before[at], now[at]
	removed, added := indexOf(before[at:], is), indexOf(now[at:], was)
	lost := len(before) - at - countKept(before[at:], now[at:])
	switch {
	case s.doc.Items[item].Has(dialect.Compaction) || removed < 0 && lost >= 3 && s.doc.Tail-s.doc.Head < len(before):
		d.Prefix, d.Change = Compacted, compaction
	case was.essence == is.essence && s.doc.Items[item].Role == dialect.BySystem:
		d.Change = volatileText
	case was.essence == is.essence && was.label&reasoned > is.label&reasoned,
		removed > 0 && was.label&onlyReasoning != 0:
		d.Change = "reasoning_dropped"
	case removed > 0 && added < 0:
		d.Change = "message_removed"
	case added > 0 && removed < 0:
		d.Change = "message_added"
	}
	return d
}

func indexOf(marks []mark, m mark) int {
	return slices.IndexFunc(marks, func(other mark) bool { return other.identity == m.identity })
}

func countKept(before, now []mark) (kept int) {
	present := make(map[uint32]bool, len(now))
	for _, m := range now {
		present[m.identity] = true
	}
	for _, m := range before {
		if present[m.identity] {
			kept++
		}
	}
	return kept
}

// compareHeads names the change that costs the most, which is the earliest in the prompt.
func (s *Search) compareHeads(before, now *head) Diagnosis {
	switch {
	case before.model != now.model:
		return changed(SettingsChanged, "model", "setting", 0)
	case before.toolsID != now.toolsID:
		return s.headChange(ToolsChanged, dialect.Catalog, before.tools, now.tools, toolChange)
	case before.attribution != now.attribution:
		at := s.doc.Start(dialect.System)
		return changed(SystemChanged, s.doc.PathIn(dialect.System, 0), attribution, at)
	case before.systemID != now.systemID:
		d := s.headChange(SystemChanged, dialect.BySystem, before.system, now.system, systemChange)
		if at := sameMarks(before.system, now.system); at < min(len(before.passages), len(now.passages)) {
			d.Offset = passageSize * commonLength(before.passages[at], now.passages[at], func(a, b uint16) bool { return a == b })
		}
		return d
	}
	for i, name := range s.doc.Dialect.Settings {
		if before.settings[i] != now.settings[i] {
			return changed(SettingsChanged, name, "setting", s.doc.Head)
		}
	}
	return Diagnosis{}
}

func commonLength[T any](a, b []T, equal func(T, T) bool) (n int) {
	for n < min(len(a), len(b)) && equal(a[n], b[n]) {
		n++
	}
	return n
}

func sameMarks(before, now []mark) int {
	return commonLength(before, now, func(a, b mark) bool { return a.identity == b.identity })
}

func (s *Search) headChange(prefix string, role dialect.Role, before, now []mark, kind func(before, now []mark) string) Diagnosis {
	same := sameMarks(before, now)
	d := Diagnosis{Prefix: prefix, Change: kind(before[same:], now[same:])}
	section := dialect.Tools
	if role == dialect.BySystem {
		section = dialect.System
	}
	d.item = s.doc.Start(section)
	for i, it := range s.doc.Items[:s.doc.Head] {
		if it.Role != role || it.Has(dialect.Unrendered|dialect.Attribution) {
			continue
		}
		if same--; same < 0 {
			d.item, d.ChangedAt = i, s.doc.Path(i)
			return d
		}
		d.item = i + 1
		section, _ = s.doc.InList(i)
	}
	// What changed was at the end, and is gone.
	if section == dialect.System && !s.doc.Dialect.HasSystemSection() {
		section = dialect.Messages
	}
	d.ChangedAt = s.doc.PathIn(section, max(d.item-s.doc.Start(section), 0))
	return d
}

// toolChange names the difference between two lists that differ in their first entry.
func toolChange(before, now []mark) string {
	named := func(list []mark, m mark) bool {
		return slices.ContainsFunc(list, func(other mark) bool { return other.label == m.label })
	}
	switch {
	case len(before) > 0 && !named(now, before[0]):
		return "tools_removed"
	case len(now) > 0 && !named(before, now[0]), len(now) > len(before) && (len(before) == 0 || before[0].label != now[0].label):
		return "tools_added"
	case len(now) == 0 || len(now) < len(before) && before[0].label != now[0].label:
		return "tools_removed"
	case before[0].label != now[0].label:
		return toolsReordered
	case before[0].essence == now[0].essence:
		return keyOrder
	}
	return "tools_edited"
}

func systemChange(before, now []mark) string {
	if slices.EqualFunc(before, now, func(a, b mark) bool { return a.essence == b.essence }) {
		return volatileText
	}
	return "system_edited"
}
