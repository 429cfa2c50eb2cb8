package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const defaultTarget = 0.99

// dimensions are what a report can be grouped by.
var dimensions = [...]string{"workload", "model", "route"}

// A Query says what a report covers. The zero value is everything, by workload.
type Query struct {
	By     string    // workload, model or route
	Since  time.Time // inclusive
	Until  time.Time // exclusive
	Target float64   // replaces the policy's target hit ratio
}

// ParseQuery reads a Query as people type it. A time is RFC 3339, a date in now's zone, or an age such as 90m or 7d.
func ParseQuery(by, since, until string, now time.Time) (Query, error) {
	q := Query{By: cmp.Or(by, dimensions[0])}
	if !slices.Contains(dimensions[:], q.By) {
		return q, fmt.Errorf("by: %q is not workload, model or route", by)
	}
	var err error
	if q.Since, err = parseTime(since, now); err != nil {
		return q, fmt.Errorf("since: %w", err)
	}
	if q.Until, err = parseTime(until, now); err != nil {
		return q, fmt.Errorf("until: %w", err)
	}
	if !q.Until.IsZero() && !q.Since.Before(q.Until) {
		return q, errors.New("since must be earlier than until")
	}
	return q, nil
}

func parseTime(s string, now time.Time) (time.Time, error) {
	if s == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(s); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
		return now.AddDate(0, 0, -int(days)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, s, now.Location()); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not an age (90m, 7d), a date (2027-01-31) or a time (2027-01-31T09:00:00Z)", s)
}

func (q Query) dimension() int { return max(slices.Index(dimensions[:], q.By), 0) }

func (q Query) overlaps(first, last time.Time) bool {
	return !last.Before(q.Since) && (q.Until.IsZero() || first.Before(q.Until))
}

func (q Query) covers(t time.Time) bool { return q.overlaps(t, t) }
