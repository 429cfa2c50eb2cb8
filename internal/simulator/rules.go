package simulator

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A scheme is a way of caching.
type scheme int

const (
	automatic   scheme = iota // every prefix is stored, markers are ignored
	marked                    // Claude: only at markers
	breakpoints               // OpenAI from GPT-5.6: at an automatic breakpoint and at explicit ones
	either                    // Bailian: marked if there is any marker, else automatic
	units                     // DeepSeek: automatic, in whole stored units
)

// rules are the behaviour of one model at one provider.
type rules struct {
	scheme    scheme
	minTokens int64
	price     price

	automaticTTL  time.Duration
	automaticRead float64 // the read rate of "either" without markers
	granularity   int64   // automatic reads are a multiple of this
	minGrowth     int64   // a request is stored only when it adds this many tokens

	longTTL       bool // 1h markers are honoured
	groupParallel bool // consecutive calls, or results, are one lookback position
	wholeMessages bool // a marker counts at the end of its message
	tailMarker    bool // the request can ask for an automatic marker

	signed         bool // reasoning carries a signature that is checked
	bound          bool // and that signature covers the prefix
	needsReasoning bool // Chat reasoning must come back
	needsAllOfIt   bool // and unchanged
	signedCalls    bool // Gemini: a current call needs its signature
	systemMessages bool
	noBreakpoints  bool // breakpoints and cache options are errors
	onlyLongRetain bool // prompt_cache_retention must be 24h
}

var modelName = regexp.MustCompile(`(opus|sonnet|haiku|fable|mythos|gpt|gemini|qwen)-?(\d{1,2})(?:[-.](\d)\b)?`)

// familyOf returns, for example, "opus" and 46 for any platform's name of Claude Opus 4.6.
func familyOf(model string) (family string, version int) {
	match := modelName.FindStringSubmatch(model)
	if match == nil {
		return "", 0
	}
	major, _ := strconv.Atoi(match[2])
	minor, _ := strconv.Atoi(match[3])
	return match[1], 10*major + minor
}

func rulesFor(provider, model string, config Config) rules {
	r := rules{automaticTTL: time.Hour, granularity: 16, price: price{input: 1, output: 4, read: 0.2, assumed: true}}
	switch provider {
	case "anthropic", "bedrock", "vertex":
		r = claudeRules(model)
		r.groupParallel = provider == "anthropic"
	case "openai", "azure":
		r = openAIRules(model)
	case "bailian":
		r = bailianRules(model)
	case "gemini":
		r = geminiRules(model)
	case "deepseek":
		r = rules{scheme: units, automaticTTL: 6 * time.Hour, granularity: 1, minTokens: 64, needsReasoning: true}
		r.needsAllOfIt = config.StrictReasoning
		r.price = price{input: 0.30, output: 1.20, read: 0.02, assumed: !strings.Contains(model, "flash")}
		if strings.Contains(model, "v4-pro") {
			r.price = price{input: 1.32, output: 3.96, read: 0.033}
		}
	case "kimi":
		r.automaticTTL, r.needsReasoning, r.needsAllOfIt = 5*time.Minute, true, true
		r.price = price{input: 2, output: 10, read: 0.1, assumed: !strings.Contains(model, "k3.1-pro")}
	case "openrouter":
		vendor, _, _ := strings.Cut(model, "/")
		r = rulesFor(map[string]string{
			"anthropic": "anthropic", "openai": "openai", "google": "gemini", "deepseek": "deepseek", "qwen": "bailian",
		}[vendor], model, config)
		r.noBreakpoints = false
	}
	r.bound = r.bound || r.signed && config.BindAllModels
	return r
}

func claudeRules(model string) rules {
	family, version := familyOf(model)
	frontier := family == "fable" || family == "mythos"
	r := rules{scheme: marked, minTokens: 1024, longTTL: true, tailMarker: true, signed: true}
	r.bound = version >= 55 || frontier && version >= 51
	r.systemMessages = version >= 55 || frontier || family == "opus" && version >= 48
	switch {
	case frontier || version >= 55 || family == "opus" && version >= 50:
		r.minTokens = 512
	case family == "opus" && version == 47:
		r.minTokens = 2048
	case family == "haiku" || family == "opus" && version < 47:
		r.minTokens = 4096
	}
	switch {
	case frontier && version >= 52:
		r.price = price{input: 8, output: 40, read: 0.025}
	case frontier:
		r.price = price{input: 10, output: 50, read: 0.025}
	case family == "opus" && version >= 55:
		r.price = price{input: 4, output: 20, read: 0.05}
	case family == "opus":
		r.price = price{input: 5, output: 25, read: 0.1}
	case family == "haiku" && version >= 55:
		r.price = price{input: 0.1, output: 0.5, read: 0.1, tierAbove: 100_000, tierInput: 5, tierOutput: 5}
	case family == "haiku":
		r.price = price{input: 1, output: 5, read: 0.1}
	case version >= 55:
		r.price = price{input: 2, output: 10, read: 0.05}
	case version >= 50:
		r.price = price{input: 2, output: 10, read: 0.1}
	default:
		r.price = price{input: 3, output: 15, read: 0.1}
	}
	r.price.write, r.price.writeLong = 1.25, 2
	r.price.assumed = version < 45 || version > 55 || family == "mythos"
	return r
}

func openAIRules(model string) rules {
	family, version := familyOf(model)
	r := rules{minTokens: 1024, signed: true, price: price{input: 2, output: 10, read: 0.1, assumed: true}}
	r.onlyLongRetain = family == "gpt" && version >= 55
	if family != "gpt" || version < 56 {
		r.automaticTTL, r.granularity, r.noBreakpoints = 10*time.Minute, 128, true
		return r
	}
	r.scheme, r.bound = breakpoints, version >= 60
	switch {
	case strings.Contains(model, "astra"):
		r.price = price{input: 8, output: 40, read: 0.05, assumed: version != 62}
	case strings.Contains(model, "sol") && version >= 61:
		r.price = price{input: 2, output: 10, read: 0.05, assumed: version != 62}
	case strings.Contains(model, "terra") && version >= 61:
		r.price = price{input: 1, output: 5, read: 0.05, assumed: version != 61}
	}
	r.price.write, r.price.writeLong = 1.25, 2.5
	r.price.tierAbove, r.price.tierInput, r.price.tierOutput = 272_000, 2, 1.5
	return r
}

func bailianRules(model string) rules {
	family, version := familyOf(model)
	r := rules{
		scheme: either, minTokens: 1024, automaticTTL: 5 * time.Minute, automaticRead: 0.2, granularity: 1,
		price: price{input: 1.5, output: 4.5, read: 0.1, write: 1.25, writeLong: 2, assumed: !strings.Contains(model, "qwen4-max")},
	}
	switch {
	case family == "qwen" && version >= 40, strings.Contains(model, "kimi-k3"):
		r.longTTL, r.tailMarker, r.price.read, r.automaticRead = true, true, 0.05, 0.05
	case family == "qwen" && version >= 35:
		r.wholeMessages = true
	case strings.Contains(model, "deepseek-v4"):
		r.scheme, r.price.read = automatic, r.automaticRead
	}
	return r
}

func geminiRules(model string) rules {
	_, version := familyOf(model)
	r := rules{
		minTokens: 4096, automaticTTL: 5 * time.Minute, granularity: 1, signedCalls: version >= 30,
		price: price{input: 1.5, output: 7.5, read: 0.1, assumed: true},
	}
	switch {
	case version >= 40:
		r.minGrowth = 2050
		r.price = price{input: 1.5, output: 7.5, read: 0.05, assumed: !strings.Contains(model, "hydrogen")}
		if strings.Contains(model, "argon") {
			r.price = price{input: 4, output: 20, read: 0.05}
		}
	case version < 30:
		r.minTokens = 2048
	}
	return r
}
