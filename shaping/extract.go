package shaping

import (
	"container/heap"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	defaultExtractChars = 160
	// The closing decision is looked for in this many sentences from the end.
	closingWindow = 3
	// Added to a sentence's length, so that a fragment does not win by being short.
	lengthHandicap = 30
	// Only this many characters at each end of a text are read, which bounds the digest's memory.
	extractWindow = 1 << 20
)

func extractOp(p *params) step {
	budget := p.count("max_chars", defaultExtractChars, 1)
	return step{silent: true, spares: budget, edit: func(s string) string { return extract(s, budget) }}
}

type sentence struct {
	text  string
	chars int
	names []int32 // indexes into digest.mentions
	cues  cues
	code  bool
}

// A digest is a text taken apart into sentences and the names in them.
type digest struct {
	sentences []sentence
	mentions  []int32 // how many sentences hold each name; 0 once a kept sentence does
}

// extract keeps, in order and within budget characters, the closing decision and then the sentences
// that say the most per character: those with findings and with names not yet kept.
func extract(s string, budget int) string {
	if len(head(s, budget)) == len(s) {
		return s
	}
	d := digestOf(bothEnds(s, max(extractWindow, budget)))
	if len(d.sentences) == 0 {
		return head(s, budget)
	}
	var kept []int
	room := budget + 1 // Each sentence is charged for a separator, which the last does not need.
	keep := func(i int) {
		kept = append(kept, i)
		room -= d.sentences[i].chars + 1
		for _, name := range d.sentences[i].names {
			d.mentions[name] = 0
		}
	}
	seen := map[string]bool{}
	if i := d.closing(budget); i >= 0 {
		keep(i)
		seen[d.sentences[i].text] = true
	}
	queue := make(ranking, 0, len(d.sentences))
	for i := range d.sentences {
		if d.sentences[i].chars < room {
			queue = append(queue, ranked{i, d.worth(i)})
		}
	}
	// Keeping a sentence only lowers the worth of others, so only the top one needs a fresh look.
	for heap.Init(&queue); len(queue) > 0 && room > 1 && (queue[0].worth > 0 || kept == nil); {
		top := &queue[0]
		if candidate := d.sentences[top.index]; candidate.chars < room && !seen[candidate.text] {
			if worth := d.worth(top.index); worth < top.worth {
				top.worth = worth
				heap.Fix(&queue, 0)
				continue
			}
			keep(top.index)
			seen[candidate.text] = true
		}
		heap.Remove(&queue, 0)
	}
	if kept == nil {
		return headOfWords(d.sentences[len(d.sentences)-1].text, budget)
	}
	slices.Sort(kept)
	return d.join(kept)
}

// bothEnds returns the lines within n characters of either end of s.
func bothEnds(s string, n int) string {
	first, last := head(s, n), tail(s, n)
	if len(first)+len(last) >= len(s) {
		return s
	}
	if i := strings.LastIndexByte(first, '\n'); i > 0 {
		first = first[:i]
	}
	return first + "\n" + last[strings.IndexByte(strings.TrimRight(last, "\n"), '\n')+1:]
}

func digestOf(s string) *digest {
	d := &digest{sentences: make([]sentence, 0, len(s)/64)}
	ids := map[string]int32{}
	var names []int32
	var lastSeenIn []int
	for text, code := range sentences(s) {
		sent := sentence{text: text, chars: countChars(text), code: code}
		sent.cues = phraseCues(text, sent.chars == len(text))
		first := len(names)
		for i := 0; i < len(text); i++ {
			if !isWordByte(text[i]) {
				continue
			}
			word, isName := wordAt(text, i)
			if i += len(word); !isName {
				sent.cues |= wordCues(word)
				continue
			}
			id, known := ids[word]
			if !known {
				id = int32(len(ids))
				ids[word] = id
				d.mentions, lastSeenIn = append(d.mentions, 0), append(lastSeenIn, -1)
			}
			if lastSeenIn[id] != len(d.sentences) {
				lastSeenIn[id] = len(d.sentences)
				d.mentions[id]++
				names = append(names, id)
			}
		}
		sent.names = names[first:]
		d.sentences = append(d.sentences, sent)
	}
	return d
}

// wordAt returns the word at s[start:], and whether it is a name: an identifier, a path, or
// anything in backticks.
func wordAt(s string, start int) (word string, isName bool) {
	end := start + 1
	for ; end < len(s); end++ {
		c := s[end]
		joins := (c == '.' || c == '/') && end+1 < len(s) && isWordByte(s[end+1])
		if !joins && !isWordByte(c) {
			break
		}
		isName = isName || joins || c == '_' || c >= 'A' && c <= 'Z' && s[end-1] >= 'a'
	}
	isName = isName || s[start] == '_' || start > 0 && s[start-1] == '`'
	return s[start:end], isName && end-start > 3 && s[start] > '9'
}

// closing returns the sentence near the end that says what was decided, or -1. It leaves a third
// of the budget for findings.
func (d *digest) closing(budget int) int {
	last := len(d.sentences) - 1
	fits := func(s sentence) bool { return !s.code && s.chars <= budget*2/3 && !strings.HasSuffix(s.text, ":") }
	for i := last; i >= 0 && i > last-closingWindow; i-- {
		if s := d.sentences[i]; fits(s) && s.cues&cueDecision != 0 && s.cues&cueDoubt == 0 {
			return i
		}
	}
	if s := d.sentences[last]; fits(s) && s.cues&(cueIntent|cueDoubt) == 0 {
		return last
	}
	return -1
}

// worth returns what sentence i would add, per character, to those kept so far.
func (d *digest) worth(i int) float64 {
	s := &d.sentences[i]
	value := 0.0
	for _, name := range s.names {
		value += math.Sqrt(float64(d.mentions[name])) // What the writer keeps returning to matters more.
	}
	switch {
	case s.code:
		value *= 0.75
	case s.cues&cueDoubt != 0, s.cues&cueIntent != 0 && s.cues&cueDecision == 0:
		value *= 0.5
	case s.cues&(cueFinding|cueDecision) != 0:
		value += 0.5
	case len(d.mentions) == 0:
		value += 0.0005 * float64(s.chars) // In plain prose, a full statement beats narration and exclamations.
	}
	// Later sentences win ties: they correct earlier ones.
	lateness := 1 + 0.2*float64(i)/float64(len(d.sentences))
	return value * lateness / float64(s.chars+lengthHandicap)
}

func (d *digest) join(kept []int) string {
	var out strings.Builder
	for _, i := range kept {
		switch last, _ := utf8.DecodeLastRuneInString(out.String()); {
		case out.Len() == 0, strings.ContainsRune("。！？", last):
		case strings.ContainsRune(".!?", last):
			out.WriteByte(' ')
		default:
			out.WriteByte('\n')
		}
		out.WriteString(d.sentences[i].text)
	}
	return out.String()
}

// headOfWords is head, backed up to a space or comma if one is near.
func headOfWords(s string, n int) string {
	s = head(s, n)
	if i := strings.LastIndexAny(s, " ，；、"); i > len(s)/2 {
		return s[:i]
	}
	return s
}

type ranked struct {
	index int
	worth float64
}

// ranking is a heap with the greatest worth, and then the latest sentence, on top.
type ranking []ranked

func (r ranking) Len() int      { return len(r) }
func (r ranking) Swap(i, j int) { r[i], r[j] = r[j], r[i] }
func (r *ranking) Push(x any)   { *r = append(*r, x.(ranked)) }

func (r ranking) Less(i, j int) bool {
	return r[i].worth > r[j].worth || r[i].worth == r[j].worth && r[i].index > r[j].index
}

func (r *ranking) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}
