package simulator

import (
	"fmt"
	"net/http"
	"strings"
)

type dialect int

const (
	chat dialect = iota
	messages
	responses
	gemini
	converse
)

// An endpoint is what a request's path says.
type endpoint struct {
	dialect   dialect
	platform  string // bedrock or vertex, for their own paths
	model     string
	stream    bool
	countOnly bool
	compact   bool
}

// endpointOf looks at the end of the path only, so that any base URL works.
func endpointOf(path string) (endpoint, bool) {
	path, _, _ = strings.Cut(path, "?")
	ends := func(suffix string) bool { return strings.HasSuffix(path, suffix) }
	switch {
	case ends("/messages"), ends("/messages/count_tokens"):
		return endpoint{dialect: messages, countOnly: ends("/count_tokens")}, true
	case ends("/responses"), ends("/responses/input_tokens"), ends("/responses/compact"):
		return endpoint{dialect: responses, countOnly: ends("/input_tokens"), compact: ends("/compact")}, true
	case ends("/chat/completions"):
		return endpoint{dialect: chat, model: between(path, "/deployments/", "/chat/")}, true
	case ends(":rawPredict"), ends(":streamRawPredict"):
		model := between(path, "/models/", ":")
		if model == "count-tokens" {
			return endpoint{dialect: messages, platform: "vertex", countOnly: true}, true
		}
		return endpoint{dialect: messages, platform: "vertex", model: model, stream: ends(":streamRawPredict")}, true
	case ends(":generateContent"), ends(":streamGenerateContent"), ends(":countTokens"):
		return endpoint{
			dialect: gemini, model: between(path, "/models/", ":"),
			stream: ends(":streamGenerateContent"), countOnly: ends(":countTokens"),
		}, true
	case ends("/invoke"), ends("/invoke-with-response-stream"):
		return endpoint{dialect: messages, platform: "bedrock", model: between(path, "/model/", "/invoke"), stream: ends("-stream")}, true
	case ends("/converse"), ends("/converse-stream"):
		return endpoint{dialect: converse, platform: "bedrock", model: between(path, "/model/", "/converse"), stream: ends("-stream")}, true
	}
	return endpoint{}, false
}

func between(s, before, after string) string {
	_, s, _ = strings.Cut(s, before)
	s, _, _ = strings.Cut(s, after)
	return s
}

func guessProvider(host string, at endpoint) string {
	for _, known := range [][2]string{
		{"deepseek", "deepseek"}, {"aliyuncs", "bailian"}, {"openrouter", "openrouter"}, {"azure", "azure"},
		{"moonshot", "kimi"}, {"z.ai", "glm"}, {"bigmodel", "glm"}, {"minimax", "minimax"},
	} {
		if strings.Contains(host, known[0]) {
			return known[1]
		}
	}
	switch {
	case at.platform != "":
		return at.platform
	case at.dialect == messages:
		return "anthropic"
	case at.dialect == gemini:
		return "gemini"
	}
	return "openai"
}

// A rejection is an error response. Its reason is the key in Bill.Rejections.
type rejection struct {
	status  int
	reason  string
	message string
}

func invalid(reason, format string, args ...any) *rejection {
	return &rejection{http.StatusBadRequest, reason, fmt.Sprintf(format, args...)}
}

// failure words a rejection in the endpoint's error format.
func (e endpoint) failure(r *rejection) response {
	kind := "invalid_request_error"
	switch {
	case r.status == http.StatusNotFound:
		kind = "not_found_error"
	case r.status >= http.StatusInternalServerError:
		kind = "api_error"
	}
	body := object{"error": object{"type": kind, "code": r.reason, "message": r.message}}
	switch {
	case e.platform == "bedrock":
		body = object{"message": r.message}
	case e.dialect == gemini:
		body = object{"error": object{"code": r.status, "status": "INVALID_ARGUMENT", "message": r.message}}
	case e.dialect == messages:
		body["type"] = "error"
	}
	answer := jsonResponse(body)
	answer.status = r.status
	return answer
}
