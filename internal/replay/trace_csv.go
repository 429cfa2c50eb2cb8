package replay

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxTraceNumber admits Unix times as seconds, and keeps them within a time.Duration.
const maxTraceNumber = 9e9

func traceColumns() [4]string {
	return [4]string{"conversation", "at_seconds", "input_tokens", "reused_tokens"}
}

// readTrace returns the conversations in order of first appearance, each in order of time.
func readTrace(r io.Reader) ([][]traceRequest, error) {
	rows := csv.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	rows.FieldsPerRecord, rows.TrimLeadingSpace = -1, true
	var conversations [][]traceRequest
	var header []string
	numbers := map[string]int{}
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("line %d: %w", bad.StartLine, bad.Err)
		} else if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(row, func(cell string) bool { return strings.TrimSpace(cell) != "" }) {
			continue
		}
		line, _ := rows.FieldPos(0)
		if header == nil {
			if header, err = readTraceHeader(row); err != nil {
				return nil, fmt.Errorf("line %d: %w", line, err)
			}
			continue
		}
		name, request, err := readTraceRow(header, row)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		if _, known := numbers[name]; !known {
			numbers[name] = len(conversations)
			conversations = append(conversations, nil)
		}
		conversations[numbers[name]] = append(conversations[numbers[name]], request)
	}
	if conversations == nil {
		return nil, errors.New("line 1: the trace has no requests")
	}
	for _, requests := range conversations {
		slices.SortStableFunc(requests, func(a, b traceRequest) int { return cmp.Compare(a.at, b.at) })
		requests[0].reused = 0
	}
	return conversations, nil
}

func readTraceHeader(row []string) ([]string, error) {
	for i, cell := range row {
		row[i] = strings.ToLower(strings.Join(strings.Fields(cell), "_"))
	}
	columns := traceColumns()
	for _, name := range columns {
		switch at := slices.Index(row, name); {
		case at < 0:
			return nil, fmt.Errorf("no column %s: the first row must name %s, separated by commas", name, strings.Join(columns[:], ", "))
		case slices.Contains(row[at+1:], name):
			return nil, fmt.Errorf("two columns are named %s", name)
		}
	}
	return row, nil
}

func readTraceRow(header, row []string) (conversation string, request traceRequest, err error) {
	if len(row) > len(header) && strings.Join(row[len(header):], "") != "" {
		return "", request, fmt.Errorf("%d fields under %d columns", len(row), len(header))
	}
	var values [4]float64
	for i, name := range traceColumns() {
		at := slices.Index(header, name)
		if at >= len(row) || strings.TrimSpace(row[at]) == "" {
			return "", request, fmt.Errorf("%s is missing", name)
		}
		cell := strings.TrimSpace(row[at])
		if i == 0 {
			conversation = cell
			continue
		}
		v, err := strconv.ParseFloat(cell, 64)
		if err != nil || math.IsNaN(v) || v < 0 || v > maxTraceNumber {
			return "", request, fmt.Errorf("%s must be a plain number from 0 to %.0f, not %.40q", name, maxTraceNumber, cell)
		}
		if i > 1 && v != math.Trunc(v) {
			return "", request, fmt.Errorf("%s must be a whole number, not %.40q", name, cell)
		}
		values[i] = v
	}
	if strings.EqualFold(conversation, "total") {
		return "", request, errors.New("a row of totals is not a request: remove it")
	}
	request = traceRequest{time.Duration(values[1] * float64(time.Second)), int64(values[2]), int64(values[3])}
	if request.reused > request.tokens {
		return "", request, errors.New("reused_tokens is above input_tokens, which includes them")
	}
	return conversation, request, nil
}
