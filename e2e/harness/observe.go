package harness

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// WaitFor polls until done, and fails the test if that takes too long.
func WaitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	waitFor(t, what, done)
}

// ByTime sorts lines of the request log by when their requests began, and returns them.
func ByTime(records []gjson.Result) []gjson.Result {
	slices.SortStableFunc(records, func(a, b gjson.Result) int { return a.Get("time").Time().Compare(b.Get("time").Time()) })
	return records
}

// Sum adds up a field of JSON lines.
func Sum(records []gjson.Result, field string) (sum int64) {
	for _, record := range records {
		sum += record.Get(field).Int()
	}
	return sum
}

// MetricSum adds up the series of a metric on a Prometheus page whose labels contain all of parts.
func MetricSum(page, name string, parts ...string) (sum float64) {
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64) // a series ends in a number
			sum += value
		}
	}
	return sum
}
