package shaping

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// What exec and http share: version 1 of the dsh-entry-shaper protocol, and the bounds on a call.

const (
	defaultConcurrency = 16

	errEmptyOutput reason = "empty_output"
	errTooLarge    reason = "output_too_large"
	errSecret      reason = "missing_secret"
)

// external returns the step of an op whose work is done outside this process.
func external(p *params, call Func) step {
	limit := p.count("concurrency", defaultConcurrency, 1)
	return step{call: contained(call, max(limit, 1)), timeout: p.duration("timeout", defaultTimeout)}
}

func protocolKind(k Kind) string {
	return [Kinds]string{"reasoning", "toolResult", "toolArgs", "assistantText"}[k]
}

func envelope(op string, in Input) string {
	return `{"text":` + jsonspan.Quote(in.Text) + `,"kind":"` + protocolKind(in.Kind) +
		`","meta":{"tool":` + jsonspan.Quote(in.Tool) + `,"isError":` + strconv.FormatBool(in.IsError) +
		`},"op":"` + op + `","protocol":1}`
}

// outputLimit leaves room for the whole text to come back with every character escaped.
func outputLimit(in Input) int { return 1<<20 + 3*len(in.Text) }

// A boundedBuffer is a writer that fails once it would hold more than limit bytes.
type boundedBuffer struct {
	limit    int
	overflow func()
	text     strings.Builder
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > b.limit {
		if b.overflow != nil {
			b.overflow()
		}
		return 0, errTooLarge
	}
	return b.text.Write(p)
}

// jsonObject parses output if it is a JSON object. Otherwise the result has no fields.
func jsonObject(output string) gjson.Result {
	if output = trimOutput(output); !strings.HasPrefix(output, "{") || !json.Valid([]byte(output)) {
		return gjson.Result{}
	}
	return gjson.Parse(output)
}

func trimOutput(output string) string { return strings.TrimSpace(strings.TrimPrefix(output, "\ufeff")) }

// answer reads the three kinds of answer: {"text": "..."}, {"text": null}, and any other output.
func answer(output string) (string, error) {
	switch text := jsonObject(output).Get("text"); {
	case text.Type == gjson.String:
		return jsonText(text), nil
	case text.Raw == "null":
		return "", nil
	}
	return plainAnswer(output)
}

func plainAnswer(output string) (string, error) {
	if output = trimOutput(output); output == "" {
		return "", errEmptyOutput
	}
	return output, nil
}

// readSecret is called for every use, so that a rotated secret takes effect.
func readSecret(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", errSecret
	}
	return trimOutput(string(content)), nil
}
