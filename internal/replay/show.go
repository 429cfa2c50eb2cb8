package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
)

// Show writes the body of a file's nth model request as the provider gets it under the first policy, indented.
func (c *Config) Show(ctx context.Context, w io.Writer, file string, n int) error {
	var body []byte
	seen, found := 0, errors.New("found")
	err := c.eachShaped(ctx, file, func(call call, shaped []byte) error {
		if seen, body = call.number, shaped; seen == n {
			return found
		}
		return nil
	})
	if err == nil {
		return fmt.Errorf("%s has %d model requests, so there is no request %d", file, seen, n)
	}
	if !errors.Is(err, found) {
		return err
	}
	var indented, text bytes.Buffer
	if json.Indent(&indented, bytes.TrimSpace(body), "", "  ") != nil {
		return fmt.Errorf("%s: request %d is not JSON", file, n)
	}
	// JSON allows characters in a string that a terminal would obey.
	for _, r := range indented.String() + "\n" {
		if r == '\n' || unicode.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err = text.WriteTo(w)
	return err
}
