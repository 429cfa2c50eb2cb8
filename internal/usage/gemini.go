package usage

import "github.com/tidwall/gjson"

// gemini reads a generateContent response or one chunk of it.
func (c *collector) gemini(doc gjson.Result) {
	members(doc, func(key string, v gjson.Result) {
		switch key {
		case "responseId":
			keep(&c.result.ID, v)
		case "modelVersion":
			keep(&c.result.Model, v)
		case "candidates":
			members(v, func(_ string, candidate gjson.Result) { members(candidate, c.candidateMember) })
		case "promptFeedback":
			c.finishReason(v.Get("blockReason"))
		case "usageMetadata":
			c.take(readCounts(v, geminiLayout))
		case "error":
			c.errorMember(v)
		}
	})
	c.ended = c.ended || len(c.result.FinishReasons) > 0
}

func (c *collector) candidateMember(key string, v gjson.Result) {
	switch key {
	case "finishReason":
		c.finishReason(v)
	case "groundingMetadata":
		c.result.ServerToolCalls = max(c.result.ServerToolCalls, int(v.Get("webSearchQueries.#").Int()))
	}
}
