package simulator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
)

const (
	lookback     = 20
	unitInterval = 4096 // tokens between DeepSeek's fixed units; the real figure is not published
)

// A cache holds prefixes by their running hash.
type cache struct {
	entries map[uint64]entry
	seen    map[uint64]bool // every prefix ever received
	sweepAt int
}

type entry struct {
	ttl     time.Duration
	expires time.Time
}

// A prefix is the prompt up to and including one block.
type prefix struct {
	key    uint64
	tokens int64
}

// A point is a place where a request asks for its prefix to be stored.
type point struct {
	at   int
	ttl  time.Duration
	long bool
}

// prefixes returns the prefix that ends at each block. Settings that invalidate a section are hashed in
// where it begins.
func (q *request) prefixes(blocks []block) []prefix {
	setting := func(values ...gjson.Result) (h uint64) {
		for _, value := range values {
			h = mix(h, valueDigest(value).loose)
		}
		return h
	}
	root := q.root
	settings := [...]uint64{inTools: xxh3.HashString(q.provider + "/" + q.model), inMessages: 0}
	switch {
	case q.rules.scheme == marked:
		settings[inSystem] = setting(root["speed"])
		settings[inMessages] = setting(root["tool_choice"], root["thinking"].Get("type"),
			root["thinking"].Get("budget_tokens"), root["output_config"].Get("effort"))
	case q.provider == "openai" || q.provider == "azure":
		settings[inTools] += setting(root["prompt_cache_key"], root["parallel_tool_calls"], root["text"], root["response_format"],
			root["reasoning"].Get("effort"), root["reasoning_effort"], root["service_tier"])
	case q.provider == "deepseek":
		settings[inTools] += setting(root["user_id"])
	case q.provider == "kimi":
		settings[inTools] += setting(root["reasoning_effort"])
	}
	prefixes := make([]prefix, len(blocks))
	var running prefix
	entered := 0
	for i := range blocks {
		b := &blocks[i]
		for ; entered <= int(b.section); entered++ {
			running.key = mix(running.key, settings[entered])
		}
		if b.opens != 0 {
			running.key = mix(running.key, b.opens)
		}
		if !b.hidden {
			running = prefix{mix(running.key, b.exact), running.tokens + b.tokens()}
		}
		prefixes[i] = running
	}
	return prefixes
}

// use reads and writes the cache for a request, and returns how its input is billed.
func (c *cache) use(q *request, output []block) Usage {
	if len(q.blocks) == 0 {
		return Usage{}
	}
	c.sweep(q.now)
	withOutput := q.prefixes(slices.Concat(q.blocks, output))
	prefixes := withOutput[:len(q.blocks)]
	common := -1
	for i, p := range prefixes {
		if c.seen[p.key] {
			common = i
		}
	}
	// Only now, since a hidden block has the prefix of the one before it.
	for _, p := range prefixes {
		c.seen[p.key] = true
	}
	var u Usage
	switch points := q.markedPoints(); {
	case q.rules.scheme == breakpoints:
		u = c.useBreakpoints(q, prefixes)
	case q.rules.scheme == marked || q.rules.scheme == either && len(points) > 0:
		u = c.usePoints(q, prefixes, points, q.lookbackFrom(points))
	default:
		if q.rules.scheme == either {
			q.rules.price.read = q.rules.automaticRead
		}
		u.Read = c.useAutomatic(q, withOutput, common)
	}
	u.Uncached = prefixes[len(prefixes)-1].tokens - u.Read - u.Written
	u.Repeated = u.Read
	if common >= 0 && prefixes[common].tokens >= q.rules.minTokens {
		u.Repeated = max(u.Read, prefixes[common].tokens)
	}
	return u
}

func (c *cache) live(key uint64, now time.Time) (entry, bool) {
	e := c.entries[key]
	return e, e.expires.After(now)
}

// store adds or renews an entry. It never shortens the life of one.
func (c *cache) store(key uint64, ttl time.Duration, now time.Time) {
	if e, ok := c.live(key, now); ok {
		ttl = max(ttl, e.ttl)
	}
	c.entries[key] = entry{ttl, now.Add(ttl)}
}

func (c *cache) sweep(now time.Time) {
	if len(c.entries) > c.sweepAt {
		maps.DeleteFunc(c.entries, func(_ uint64, e entry) bool { return !e.expires.After(now) })
		c.sweepAt = 2*len(c.entries) + 1024
	}
}

// useAutomatic returns the tokens read. Its keys differ from those of marked entries, since Bailian's two
// caches do not serve each other.
func (c *cache) useAutomatic(q *request, withOutput []prefix, common int) (read int64) {
	r, last := q.rules, len(q.blocks)-1
	hit := -1
	for i := last; i >= 0 && hit < 0; i-- {
		if _, ok := c.live(^withOutput[i].key, q.now); ok {
			hit, read = i, withOutput[i].tokens
		}
	}
	if q.root["prompt_cache_retention"].Str == "24h" && r.noBreakpoints {
		r.automaticTTL = 24 * time.Hour
	}
	var before int64
	for i, p := range withOutput {
		stored := i <= hit || i <= last && withOutput[last].tokens-read >= r.minGrowth
		if r.scheme == units {
			stored = i == hit || i == common || i == last || i == len(withOutput)-1 || p.tokens/unitInterval > before/unitInterval
		}
		if before = p.tokens; stored && p.tokens >= r.minTokens {
			c.store(^p.key, r.automaticTTL, q.now)
		}
	}
	return read - read%r.granularity
}

// markedPoints returns the markers that take effect on Claude and Bailian.
func (q *request) markedPoints() []point {
	var points []point
	add := func(at int, ttl string) {
		for q.rules.wholeMessages && !q.endsMessage(at) {
			at++
		}
		if ttl == "1h" && q.rules.longTTL {
			points = append(points, point{at, time.Hour, true})
		} else {
			points = append(points, point{at, 5 * time.Minute, false})
		}
	}
	for i := range q.blocks {
		for _, m := range q.blocks[i].markers {
			ignored := q.rules.scheme == either && (q.blocks[i].section == inTools || m.field == breakpoint && !q.rules.tailMarker)
			if !ignored {
				add(i, m.ttl)
			}
		}
	}
	top := q.root[cacheControl]
	if options := q.root["prompt_cache_options"]; q.rules.scheme == either && options.Get("mode").Str == "implicit" {
		top = options
	}
	if last := q.lastMarkable(); top.IsObject() && q.rules.tailMarker && last >= 0 {
		add(last, top.Get("ttl").Str)
	}
	points = slices.CompactFunc(points, func(a, b point) bool { return a.at == b.at })
	return points[max(0, len(points)-maxMarkers):]
}

// lookbackFrom returns the blocks that the markers search.
func (q *request) lookbackFrom(points []point) (searched []int) {
	for _, p := range points {
		for i, positions := p.at, 0; i >= 0 && positions < lookback; i-- {
			b := &q.blocks[i]
			searched = append(searched, i)
			parallel := q.rules.groupParallel && i > 0 && (b.kind == kindCall || b.kind == kindResult) && q.blocks[i-1].kind == b.kind
			if !parallel && !b.hidden {
				positions++
			}
		}
	}
	return searched
}

// usePoints reads the longest live prefix among those searched, and writes from there to the last point.
func (c *cache) usePoints(q *request, prefixes []prefix, points []point, searched []int) (u Usage) {
	var hit entry
	var hitKey uint64
	for _, i := range searched {
		if e, ok := c.live(prefixes[i].key, q.now); ok && prefixes[i].tokens > u.Read {
			hit, hitKey, u.Read = e, prefixes[i].key, prefixes[i].tokens
		}
	}
	if u.Read > 0 {
		c.store(hitKey, hit.ttl, q.now)
	}
	for _, at := range points {
		p := prefixes[at.at]
		switch {
		case p.tokens < q.rules.minTokens:
		case p.tokens <= u.Read: // nothing is paid here, so a longer life is not bought either
			c.store(p.key, min(at.ttl, hit.ttl), q.now)
		default:
			c.store(p.key, at.ttl, q.now)
			u.Written = p.tokens - u.Read
			if at.long {
				u.WrittenLong = u.Written
			}
		}
	}
	return u
}

func (c *cache) useBreakpoints(q *request, prefixes []prefix) Usage {
	const long, searchedFirst, searchedLatest = 12 * time.Hour, 2, 50
	options := q.root["prompt_cache_options"]
	pointAt := func(i int, ttl string) point {
		if cmp.Or(ttl, options.Get("ttl").Str) == "12h" {
			return point{i, long, true}
		}
		return point{i, 30 * time.Minute, false}
	}
	var points []point
	var searched, ends []int
	for i := range q.blocks {
		b := &q.blocks[i]
		for _, m := range b.markers {
			if m.field == breakpoint || q.provider == "openrouter" {
				points, searched = append(points, pointAt(i, m.ttl)), append(searched, i)
			}
		}
		groupEnds := i == len(q.blocks)-1 || b.role == roleUser || q.blocks[i+1].role != b.role
		if b.section == inMessages && b.role != roleAssistant && q.endsMessage(i) && groupEnds {
			ends = append(ends, i)
		}
	}
	if len(searched) > searchedFirst+searchedLatest {
		searched = slices.Delete(searched, searchedFirst, len(searched)-searchedLatest)
	}
	if options.Get("mode").Str == "explicit" || len(ends) == 0 {
		points = points[max(0, len(points)-maxMarkers):]
	} else {
		points = append(points[max(0, len(points)-maxMarkers+1):], pointAt(ends[len(ends)-1], ""))
		searched = append(searched, ends[max(0, len(ends)-lookback-1):]...)
	}
	slices.SortStableFunc(points, func(a, b point) int { return a.at - b.at })
	// A 12-hour breakpoint bills all that precedes it again, unless that is stored for 12 hours already.
	for _, p := range points {
		if p.long && c.entries[prefixes[p.at].key].ttl < long {
			searched = slices.DeleteFunc(searched, func(i int) bool { return c.entries[prefixes[i].key].ttl < long })
		}
	}
	return c.usePoints(q, prefixes, points, searched)
}
