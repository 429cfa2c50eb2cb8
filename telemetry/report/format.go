package report

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// A Format is a way to write a Report.
type Format string

// The formats. CSV has one row for each group.
const (
	Table Format = "table"
	JSON  Format = "json"
	CSV   Format = "csv"
)

var contentTypes = map[Format]string{
	Table: "text/plain; charset=utf-8",
	JSON:  "application/json",
	CSV:   "text/csv; charset=utf-8",
}

// ParseFormat checks the name of a format.
func ParseFormat(name string) (Format, error) {
	if contentTypes[Format(name)] == "" {
		return "", fmt.Errorf("format: %q is not table, json or csv", name)
	}
	return Format(name), nil
}

// Write writes the report in a format.
func (r *Report) Write(w io.Writer, f Format) error {
	switch f {
	case JSON:
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", " ")
		return encoder.Encode(r)
	case CSV:
		return r.writeCSV(w)
	}
	return r.writeTable(w)
}

func (r *Report) writeCSV(w io.Writer) error {
	rows := [][]string{{
		r.By, "requests", "failed", "unknown_usage", "unpriced", "breaks", "input_tokens", "cache_read_tokens",
		"cache_write_tokens", "output_tokens", "reasoning_tokens", "tax_tokens", "hit_ratio", "target_hit_ratio", "target",
		"cost_usd", "saving_usd", "tax_usd", "simulated",
	}}
	decimal := func(f *float64) string {
		if f == nil {
			return ""
		}
		return strconv.FormatFloat(*f, 'f', 6, 64)
	}
	for _, g := range r.Groups {
		row := []string{spreadsheetText(g.Name)}
		for _, n := range []int64{
			g.Requests, g.Failed, g.UnknownUsage, g.Unpriced, g.Breaks, g.Input, g.CacheRead, g.CacheWrite, g.Output, g.Reasoning, g.TaxTokens,
		} {
			row = append(row, strconv.FormatInt(n, 10))
		}
		rows = append(rows, append(row, decimal(g.HitRatio), decimal(&r.Target), g.Verdict,
			decimal(g.ifPriced(g.Cost)), decimal(g.ifPriced(g.Saving)), decimal(g.ifPriced(g.Tax)), strconv.FormatBool(r.Simulated)))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// ifPriced returns nil for the dollars of a group in which nothing has a price.
func (t *Totals) ifPriced(amount float64) *float64 {
	if t.Priced == 0 {
		return nil
	}
	return &amount
}

// terminalText replaces what could move the cursor, colour the screen or reverse the text.
func terminalText(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

// spreadsheetText keeps a name from being run as a formula.
func spreadsheetText(s string) string {
	s = terminalText(s)
	if strings.IndexAny(strings.TrimSpace(s), "=+-@") == 0 {
		return "'" + s
	}
	return s
}
