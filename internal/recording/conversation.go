package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"
)

// TurnGap is the time put between the requests of a saved conversation, which has no clock of its own.
const TurnGap = 10 * time.Second

// readConversation yields the requests that led to a Chat Completions body: one that ends before each
// assistant message. Each is cut from the body's own bytes.
func readConversation(r io.Reader, firstLine int, yield func(Request) bool) error {
	body, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	body = bytes.TrimSpace(body)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, &struct{}{})); ok {
		return fmt.Errorf("line %d: invalid JSON", firstLine+bytes.Count(body[:syntax.Offset], []byte("\n")))
	}
	messages := gjson.GetBytes(body, "messages")
	if !messages.IsArray() {
		return errors.New(`a saved conversation needs a "messages" array, and a recording one request per line`)
	}
	closing := body[messages.Index+len(messages.Raw)-1:]
	turns, previousEnd := 0, 0
	messages.ForEach(func(_, message gjson.Result) bool {
		end := previousEnd
		previousEnd = message.Index + len(message.Raw)
		if end == 0 || message.Get("role").Str != "assistant" {
			return true
		}
		turns++
		return yield(Request{
			At:     time.Duration(turns-1) * TurnGap,
			Method: http.MethodPost,
			Path:   "/v1/chat/completions",
			Header: http.Header{"Content-Type": {"application/json"}},
			Body:   slices.Concat(body[:end], closing),
		})
	})
	if turns == 0 {
		return errors.New("the conversation has no assistant message that answers another message")
	}
	return nil
}
