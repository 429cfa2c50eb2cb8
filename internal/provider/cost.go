package provider

import "github.com/prefixmesh/prefixmesh/internal/usage"

const tokensPerPrice = 1e6

// InputPrice returns the dollars that one uncached token costs in a prompt of the given size.
func (p *Profile) InputPrice(promptTokens int64) (dollarsPerToken float64, ok bool) {
	if p.Price == nil {
		return 0, false
	}
	input, _ := p.Price.at(promptTokens)
	return input, true
}

// Cost returns what a request cost in dollars, or false if the price or a count that matters is
// unknown. explicit says whether the request carried a marker, which selects the rates where a
// provider has two caches.
func (p *Profile) Cost(tokens usage.Tokens, explicit bool) (float64, bool) {
	if p.Price == nil || !tokens.Input.Known() || !tokens.Output.Known() {
		return 0, false
	}
	readRate, writeRate := p.Rates.ImplicitRead, p.Rates.ImplicitWrite
	if explicit {
		readRate, writeRate = p.Rates.Read, p.Rates.Write
	}
	// A count that is billed like other input may be missing: most providers report no writes.
	if (!tokens.CacheRead.Known() && readRate != 1) || (!tokens.CacheWrite.Known() && writeRate != 1) {
		return 0, false
	}
	read, written, long := tokens.CacheRead.OrZero(), tokens.CacheWrite.OrZero(), tokens.CacheWriteLong.OrZero()
	plain := int64(tokens.Input) - read - written
	if plain < 0 || long > written {
		return 0, false
	}
	input, output := p.Price.at(int64(tokens.Input))
	units := float64(plain) + float64(read)*readRate + float64(written-long)*writeRate + float64(long)*p.Rates.WriteLong
	return units*input + float64(tokens.Output)*output, true
}

func (p *Price) at(promptTokens int64) (input, output float64) {
	input, output = p.Input/tokensPerPrice, p.Output/tokensPerPrice
	if p.TierAbove > 0 && promptTokens > p.TierAbove {
		return input * p.TierInput, output * p.TierOutput
	}
	return input, output
}
