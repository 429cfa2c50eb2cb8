package usage

import (
	"math"
	"strings"

	"github.com/tidwall/gjson"
)

// A field is a count as a provider reports it, before any is added to another.
type field uint8

const (
	input field = iota // without cache reads and writes in the Anthropic and Converse formats
	cacheRead
	cacheWrite
	cacheWriteShort
	cacheWriteLong
	cacheMiss
	output
	reasoning
	total
	context
	fieldCount
)

// While a response is read, a count that is not known says why.
const (
	absent            = Unknown
	invalid     Count = -2
	conflicting Count = -3
)

// maxCount is far above any real request, and far below what could overflow a sum.
const maxCount = 1_000_000_000

// maxUsageSize also bounds how deep the validation of a usage object can recurse.
const maxUsageSize = 64 << 10

type counts [fieldCount]Count

func noCounts() (n counts) {
	for f := range n {
		n[f] = absent
	}
	return n
}

// A layout maps the members of a usage object to fields. Names that share a field are aliases.
type layout map[string]member

type member struct {
	field  field
	nested layout
}

var (
	ttlSplit = layout{
		"ephemeral_5m_input_tokens": {field: cacheWriteShort},
		"ephemeral_1h_input_tokens": {field: cacheWriteLong},
		"ttl_5m_tokens":             {field: cacheWriteShort},
		"ttl_30m_tokens":            {field: cacheWriteShort},
		"ttl_1h_tokens":             {field: cacheWriteLong},
		"ttl_12h_tokens":            {field: cacheWriteLong},
	}
	inputDetails = layout{
		"cached_tokens":               {field: cacheRead},
		"cache_write_tokens":          {field: cacheWrite},
		"cache_creation_input_tokens": {field: cacheWrite},
		"cache_creation_tokens":       {field: cacheWrite},
		"created_cache_tokens":        {field: cacheWrite},
		"cache_write_tokens_details":  {nested: ttlSplit},
		"cache_creation":              {nested: ttlSplit},
	}
	outputDetails = layout{
		"reasoning_tokens": {field: reasoning},
		"thinking_tokens":  {field: reasoning},
	}
	anthropicLayout = layout{
		"input_tokens":                {field: input},
		"cache_read_input_tokens":     {field: cacheRead},
		"cache_creation_input_tokens": {field: cacheWrite},
		"cache_creation":              {nested: ttlSplit},
		"output_tokens":               {field: output},
		"output_tokens_details":       {nested: outputDetails},
	}
	chatLayout = layout{
		"prompt_tokens":               {field: input},
		"prompt_tokens_details":       {nested: inputDetails},
		"prompt_cache_hit_tokens":     {field: cacheRead},
		"cached_tokens":               {field: cacheRead},
		"num_cached_tokens":           {field: cacheRead},
		"cache_read_input_tokens":     {field: cacheRead},
		"cache_creation_input_tokens": {field: cacheWrite},
		"prompt_cache_miss_tokens":    {field: cacheMiss},
		"completion_tokens":           {field: output},
		"completion_tokens_details":   {nested: outputDetails},
		"total_tokens":                {field: total},
	}
	llamaTimingsLayout = layout{
		"cache_n":     {field: cacheRead},
		"prompt_n":    {field: cacheMiss},
		"predicted_n": {field: output},
	}
	responsesLayout = layout{
		"input_tokens":          {field: input},
		"input_tokens_details":  {nested: inputDetails},
		"output_tokens":         {field: output},
		"output_tokens_details": {nested: outputDetails},
		"total_tokens":          {field: total},
		"context_details":       {nested: layout{"input_tokens": {field: context}}},
	}
	geminiLayout = layout{
		"promptTokenCount":        {field: input},
		"cachedContentTokenCount": {field: cacheRead},
		"candidatesTokenCount":    {field: output},
		"thoughtsTokenCount":      {field: reasoning},
	}
	// bedrockLayout serves both Converse and the metrics that end an InvokeModel stream.
	bedrockLayout = layout{
		"inputTokens":               {field: input},
		"inputTokenCount":           {field: input},
		"cacheReadInputTokens":      {field: cacheRead},
		"cacheReadInputTokenCount":  {field: cacheRead},
		"cacheWriteInputTokens":     {field: cacheWrite},
		"cacheWriteInputTokenCount": {field: cacheWrite},
		"outputTokens":              {field: output},
		"outputTokenCount":          {field: output},
	}
)

// readCounts reads one usage object. One that is cut short says nothing, since its last number may be too.
func readCounts(usage gjson.Result, l layout) counts {
	n := noCounts()
	switch {
	case usage.Type == gjson.Null:
	case !usage.IsObject() || len(usage.Raw) > maxUsageSize:
		n[input] = invalid
	case gjson.Valid(usage.Raw):
		n.read(usage, l)
	}
	return n
}

func (n *counts) read(object gjson.Result, l layout) {
	members(object, func(key string, value gjson.Result) {
		if m, ok := l[key]; ok && m.nested != nil {
			n.read(value, m.nested)
		} else if ok {
			n[m.field] = agreed(n[m.field], countOf(value))
		}
	})
}

func countOf(v gjson.Result) Count {
	switch {
	case v.Type == gjson.Null:
		return absent
	case v.Type != gjson.Number, v.Num < 0, v.Num > maxCount, v.Num != math.Trunc(v.Num), strings.HasPrefix(v.Raw, "-"):
		return invalid
	}
	return Count(v.Num)
}

// agreed combines two names for the same count.
func agreed(a, b Count) Count {
	if a.Known() && b.Known() && a != b {
		return conflicting
	}
	if a.Known() && b.Known() {
		return a
	}
	return sum(a, b)
}

// sum adds two counts. An absent one adds nothing, and a bad one spoils the result.
func sum(a, b Count) Count {
	switch {
	case a < absent || b < absent:
		return min(a, b)
	case a == absent || b == absent:
		return max(a, b)
	}
	return a + b
}

// orElse returns c, or other if c is absent.
func (c Count) orElse(other Count) Count {
	if c == absent {
		return other
	}
	return c
}

// prompt is the whole input in a format that reports cache reads and writes apart from the rest.
func (n *counts) prompt() Count {
	if !n[input].Known() {
		return n[input]
	}
	return sum(n[input], sum(n[cacheRead], n[cacheWrite]))
}

// overlay takes a later snapshot of the same counts, and reports whether it tried to zero one.
// Relays fill the last event with zeros, so a count that was positive stays.
func (n *counts) overlay(later counts) (zeroed bool) {
	if later[input] == 0 && n[input] > 0 && later.prompt() == n.prompt() {
		n[input] = 0 // all of it turned out to be cached
	}
	for f, c := range later {
		if c == 0 && n[f] > 0 {
			zeroed = true
		} else {
			n[f] = c.orElse(n[f])
		}
	}
	return zeroed
}

// normalize makes input include the cache and output include reasoning, as Tokens has them.
func (n *counts) normalize(f Format) {
	n[cacheWrite] = n[cacheWrite].orElse(sum(n[cacheWriteShort], n[cacheWriteLong]))
	switch f {
	case Anthropic, Converse:
		n[input] = n.prompt()
	case Gemini:
		n[output] = sum(n[output], n[reasoning])
	default:
		if n[cacheRead].Known() && n[cacheMiss].Known() {
			n[input] = n[input].orElse(n[cacheRead] + n[cacheMiss])
		}
		// Some servers leave reasoning out of the output, which shows in their total.
		if n[input].Known() && n[output].Known() && n[reasoning] > 0 && n[total] == n[input]+n[output]+n[reasoning] {
			n[output] += n[reasoning]
		}
	}
}

// crossCheck spoils the counts that contradict each other.
func (n *counts) crossCheck() {
	spoil := func(why Count, fields ...field) {
		for _, f := range fields {
			n[f] = why
		}
	}
	overfull := n[input].Known() && Count(n[cacheRead].OrZero()+n[cacheWrite].OrZero()) > n[input]
	unbalanced := n[input].Known() && n[cacheRead].Known() && n[cacheMiss].Known() && n[cacheRead]+n[cacheMiss] != n[input]
	switch {
	case overfull || unbalanced:
		spoil(conflicting, input, cacheRead, cacheWrite, cacheWriteLong, context)
	case n[cacheMiss] < absent:
		spoil(n[cacheMiss], cacheRead)
	case n[input] == 0: // no prompt is empty, so these zeros stand in for counts that the server lacks
		spoil(absent, input, cacheRead, cacheWrite, cacheWriteLong, context)
		if n[output] == 0 {
			spoil(absent, output, reasoning)
		}
	}
	if n[cacheWrite].Known() && n[cacheWriteLong] > n[cacheWrite] {
		spoil(conflicting, cacheWriteLong)
	}
	if n[output].Known() && n[reasoning] > n[output] {
		spoil(conflicting, reasoning)
	}
}
