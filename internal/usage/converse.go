package usage

import "github.com/tidwall/gjson"

// converse reads a Bedrock Converse response or one event of it.
func (c *collector) converse(doc gjson.Result) {
	members(doc, func(key string, v gjson.Result) {
		switch key {
		case "stopReason":
			c.finishReason(v)
		case "usage":
			n := readCounts(v, bedrockLayout)
			members(v.Get("cacheDetails"), func(_ string, detail gjson.Result) {
				if n[cacheWrite].Known() && detail.Get("ttl").Str == "1h" {
					n[cacheWriteLong] = sum(n[cacheWriteLong], countOf(detail.Get("inputTokens")))
				}
			})
			c.take(n)
			c.ended = true
		}
	})
}
