package agents

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// A format writes and reads one dialect. Bodies are written as text, to fix their key order as clients do.
type format struct {
	model     string
	path      func(model string, stream bool) string
	authorize func(header http.Header, key string)
	settings  func(model string, stream bool) string              // the first fields, each with its comma
	head      func(system string, tools []tool, mark bool) string // up to the first message
	user      func(text string, mark bool) string
	assistant func(Reply) string
	results   func(results []result, mark bool) string
	read      func(r *Reply, event gjson.Result) (last bool) // an event of a stream, or a whole response
}

type tool struct{ name, description, schema string }

type result struct {
	Call
	text string
}

const (
	cacheControl = `,"cache_control":{"type":"ephemeral"}`
	cachePoint   = `,{"cachePoint":{"type":"default"}}`
	breakpoint   = `,"prompt_cache_breakpoint":{"mode":"explicit"}`
)

func formatOf(d Dialect) format {
	switch d {
	case Chat:
		return chatFormat()
	case Responses:
		return responsesFormat()
	case Gemini:
		return geminiFormat()
	case Converse:
		return converseFormat()
	}
	return anthropicFormat()
}

func anthropicFormat() format {
	return format{
		model: "claude-sonnet-5-5",
		path:  func(string, bool) string { return "/v1/messages" },
		authorize: func(header http.Header, key string) {
			header.Set("X-Api-Key", key)
			header.Set("Anthropic-Version", "2023-06-01")
		},
		settings: func(model string, stream bool) string {
			return modelAndStream(model, stream) + `"max_tokens":32000,"thinking":{"type":"adaptive"},`
		},
		head: func(system string, tools []tool, mark bool) string {
			return `"tools":[` + list(tools, func(t tool) string { return "{" + t.fields("input_schema") + "}" }) +
				`],"system":[` + textPart("text", system, when(mark, cacheControl)) + `],"messages":[`
		},
		user: func(text string, mark bool) string {
			return `{"role":"user","content":[` + textPart("text", text, when(mark, cacheControl)) + `]}`
		},
		assistant: func(r Reply) string {
			return `{"role":"assistant","content":[` + join(
				when(r.Signature != "", `{"type":"thinking","thinking":`+quote(r.Reasoning)+`,"signature":`+quote(r.Signature)+`}`),
				when(r.Text != "", textPart("text", r.Text, "")),
				list(r.Calls, func(c Call) string {
					return `{"type":"tool_use","id":` + quote(c.ID) + `,"name":` + quote(c.Name) + `,"input":` + c.Arguments + `}`
				})) + `]}`
		},
		results: func(results []result, mark bool) string {
			return `{"role":"user","content":[` + listMarked(results, mark, func(r result, mark bool) string {
				return `{"type":"tool_result","tool_use_id":` + quote(r.ID) + `,"content":` + quote(r.text) + when(mark, cacheControl) + `}`
			}) + `]}`
		},
		read: readAnthropic,
	}
}

func chatFormat() format {
	content := func(text string, mark bool) string {
		if mark {
			return "[" + textPart("text", text, cacheControl) + "]"
		}
		return quote(text)
	}
	return format{
		model:     "deepseek-flash",
		path:      func(string, bool) string { return "/v1/chat/completions" },
		authorize: bearer,
		settings:  modelAndStream,
		head: func(system string, tools []tool, mark bool) string {
			return `"tools":[` + list(tools, func(t tool) string { return `{"type":"function","function":{` + t.fields("parameters") + `}}` }) +
				`],"messages":[{"role":"system","content":` + content(system, mark) + `},`
		},
		user: func(text string, mark bool) string { return `{"role":"user","content":` + content(text, mark) + `}` },
		assistant: func(r Reply) string {
			calls := list(r.Calls, func(c Call) string {
				return `{"id":` + quote(c.ID) + `,"type":"function","function":{"name":` + quote(c.Name) + `,"arguments":` + quote(c.Arguments) + `}}`
			})
			return `{"role":"assistant","content":` + quote(r.Text) + when(r.Reasoning != "", `,"reasoning_content":`+quote(r.Reasoning)) +
				when(calls != "", `,"tool_calls":[`+calls+`]`) + `}`
		},
		results: func(results []result, mark bool) string {
			return listMarked(results, mark, func(r result, mark bool) string {
				return `{"role":"tool","tool_call_id":` + quote(r.ID) + `,"content":` + content(r.text, mark) + `}`
			})
		},
		read: readChat,
	}
}

func responsesFormat() format {
	said := func(role, text string, mark bool) string {
		return `{"type":"message","role":"` + role + `","content":[` + textPart("input_text", text, when(mark, breakpoint)) + `]}`
	}
	return format{
		model:     "gpt-6.2-sol",
		path:      func(string, bool) string { return "/v1/responses" },
		authorize: bearer,
		settings:  func(model string, stream bool) string { return modelAndStream(model, stream) + `"store":false,` },
		head: func(system string, tools []tool, mark bool) string {
			return `"tools":[` + list(tools, func(t tool) string { return `{"type":"function",` + t.fields("parameters") + `}` }) +
				`],"input":[` + said("developer", system, mark) + `,`
		},
		user: func(text string, mark bool) string { return said("user", text, mark) },
		assistant: func(r Reply) string {
			return join(
				when(r.Signature != "", `{"type":"reasoning","id":`+quote(r.reasoningID)+`,"summary":[`+
					textPart("summary_text", r.Reasoning, "")+`],"encrypted_content":`+quote(r.Signature)+`}`),
				when(r.Text != "", `{"type":"message","role":"assistant","content":[`+textPart("output_text", r.Text, "")+`]}`),
				list(r.Calls, func(c Call) string {
					return `{"type":"function_call","call_id":` + quote(c.ID) + `,"name":` + quote(c.Name) + `,"arguments":` + quote(c.Arguments) + `}`
				}))
		},
		results: func(results []result, mark bool) string {
			return listMarked(results, mark, func(r result, mark bool) string {
				output := quote(r.text)
				if mark {
					output = "[" + textPart("input_text", r.text, breakpoint) + "]"
				}
				return `{"type":"function_call_output","call_id":` + quote(r.ID) + `,"output":` + output + `}`
			})
		},
		read: readResponses,
	}
}

func geminiFormat() format {
	return format{
		model: "gemini-3.8-flash",
		path: func(model string, stream bool) string {
			if stream {
				return "/v1beta/models/" + model + ":streamGenerateContent?alt=sse"
			}
			return "/v1beta/models/" + model + ":generateContent"
		},
		authorize: func(header http.Header, key string) { header.Set("X-Goog-Api-Key", key) },
		settings:  func(string, bool) string { return "" },
		head: func(system string, tools []tool, _ bool) string {
			return `"tools":[{"functionDeclarations":[` + list(tools, func(t tool) string { return "{" + t.fields("parametersJsonSchema") + "}" }) +
				`]}],"systemInstruction":{"parts":[{"text":` + quote(system) + `}]},"contents":[`
		},
		user: func(text string, _ bool) string { return `{"role":"user","parts":[{"text":` + quote(text) + `}]}` },
		assistant: func(r Reply) string {
			return `{"role":"model","parts":[` + join(when(r.Text != "", `{"text":`+quote(r.Text)+`}`), list(r.Calls, func(c Call) string {
				return `{"functionCall":{"id":` + quote(c.ID) + `,"name":` + quote(c.Name) + `,"args":` + c.Arguments + `}` +
					when(c == r.Calls[0], `,"thoughtSignature":`+quote(r.Signature)) + `}`
			})) + `]}`
		},
		results: func(results []result, _ bool) string {
			return `{"role":"user","parts":[` + list(results, func(r result) string {
				return `{"functionResponse":{"id":` + quote(r.ID) + `,"name":` + quote(r.Name) + `,"response":{"output":` + quote(r.text) + `}}}`
			}) + `]}`
		},
		read: readGemini,
	}
}

func converseFormat() format {
	return format{
		model: "us.anthropic.claude-sonnet-5-5",
		path: func(model string, stream bool) string {
			return "/model/" + url.PathEscape(model) + "/converse" + when(stream, "-stream")
		},
		authorize: bearer,
		settings:  func(string, bool) string { return `"inferenceConfig":{"maxTokens":32000},` },
		head: func(system string, tools []tool, mark bool) string {
			return `"toolConfig":{"tools":[` + list(tools, func(t tool) string {
				t.schema = `{"json":` + t.schema + `}`
				return `{"toolSpec":{` + t.fields("inputSchema") + `}}`
			}) + `]},"system":[{"text":` + quote(system) + `}` + when(mark, cachePoint) + `],"messages":[`
		},
		user: func(text string, mark bool) string {
			return `{"role":"user","content":[{"text":` + quote(text) + `}` + when(mark, cachePoint) + `]}`
		},
		assistant: func(r Reply) string {
			return `{"role":"assistant","content":[` + join(
				when(r.Signature != "", `{"reasoningContent":{"reasoningText":{"text":`+quote(r.Reasoning)+`,"signature":`+quote(r.Signature)+`}}}`),
				when(r.Text != "", `{"text":`+quote(r.Text)+`}`),
				list(r.Calls, func(c Call) string {
					return `{"toolUse":{"toolUseId":` + quote(c.ID) + `,"name":` + quote(c.Name) + `,"input":` + c.Arguments + `}}`
				})) + `]}`
		},
		results: func(results []result, mark bool) string {
			return `{"role":"user","content":[` + list(results, func(r result) string {
				return `{"toolResult":{"toolUseId":` + quote(r.ID) + `,"content":[{"text":` + quote(r.text) + `}]}}`
			}) + when(mark, cachePoint) + `]}`
		},
		read: readConverse,
	}
}

func bearer(header http.Header, key string) { header.Set("Authorization", "Bearer "+key) }

func modelAndStream(model string, stream bool) string {
	return `"model":` + quote(model) + `,` + when(stream, `"stream":true,`)
}

func (t tool) fields(schemaKey string) string {
	return `"name":` + quote(t.name) + `,"description":` + quote(t.description) + `,"` + schemaKey + `":` + t.schema
}

func textPart(kind, text, marker string) string {
	return `{"type":"` + kind + `","text":` + quote(text) + marker + `}`
}

// quote leaves < and & alone, as the JavaScript and Python clients do.
func quote(text string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// join puts commas between those parts that are not empty.
func join(parts ...string) string {
	var out strings.Builder
	for _, part := range parts {
		out.WriteString(when(out.Len() > 0 && part != "", ",") + part)
	}
	return out.String()
}

func list[T any](items []T, write func(T) string) string {
	return listMarked(items, false, func(item T, _ bool) string { return write(item) })
}

// listMarked passes mark on to the last item only.
func listMarked[T any](items []T, mark bool, write func(T, bool) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = write(item, mark && i == len(items)-1)
	}
	return join(parts...)
}
