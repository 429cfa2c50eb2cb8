package telemetry

import (
	"cmp"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	maxNames    = 100 // of workloads, and of models
	maxSeries   = 500 // combinations of route, provider, workload and model
	maxVariants = 64  // cached for one series

	// Other stands for the names that came after a limit on their number was reached.
	Other = "(other)"
)

// labels is an attribute set, built once so that a measurement allocates nothing.
type labels struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newLabels(attrs ...attribute.KeyValue) labels {
	option := metric.WithAttributeSet(attribute.NewSet(attrs...))
	return labels{[]metric.AddOption{option}, []metric.RecordOption{option}}
}

type seriesKey struct{ operation, provider, route, workload, model string }

// A variant is up to two more attributes, as key and value.
type variant [2][2]string

// A series is the attributes that a request's measurements share.
type series struct {
	labels
	base []attribute.KeyValue

	mu       sync.Mutex
	variants map[variant]labels
}

func newSeries(base ...attribute.KeyValue) *series {
	return &series{labels: newLabels(base...), base: base, variants: map[variant]labels{}}
}

func (s *series) with(key, value string) labels { return s.withBoth(key, value, "", "") }

func (s *series) withBoth(key1, value1, key2, value2 string) labels {
	v := variant{{key1, value1}, {key2, value2}}
	s.mu.Lock()
	defer s.mu.Unlock()
	l, ok := s.variants[v]
	if !ok {
		attrs := append([]attribute.KeyValue(nil), s.base...)
		for _, pair := range v {
			if pair[1] != "" {
				attrs = append(attrs, attribute.String(pair[0], Label(pair[1])))
			}
		}
		if l = newLabels(attrs...); len(s.variants) < maxVariants {
			s.variants[v] = l
		}
	}
	return l
}

// A seriesTable keeps the number of series bounded, whatever names clients send.
type seriesTable struct {
	mu        sync.Mutex
	series    map[seriesKey]*series
	workloads map[string]string
	models    map[string]string
}

func (t *seriesTable) of(r *Record) *series {
	key := seriesKey{r.Operation, cmp.Or(r.GenAIName, r.Provider), r.Route, Label(r.Workload), Label(r.Model)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.series[key]; s != nil {
		return s
	}
	// Failed requests get half of the room, so that mistyped names cannot crowd out real ones.
	share := 1
	if r.Failed() {
		share = 2
	}
	key.workload = admit(t.workloads, key.workload, maxNames/share)
	key.model = admit(t.models, key.model, maxNames/share)
	if t.series[key] == nil && len(t.series) >= maxSeries/share {
		key.workload, key.model = Other, Other
	}
	if t.series[key] == nil {
		t.series[key] = newSeries(
			attribute.String(keyOperation, key.operation), attribute.String(keyProvider, key.provider),
			attribute.String(keyRoute, key.route), attribute.String(keyWorkload, key.workload), attribute.String(keyModel, key.model))
	}
	return t.series[key]
}

func admit(names map[string]string, name string, limit int) string {
	if kept, ok := names[name]; ok {
		return kept
	}
	if len(names) >= limit {
		return Other
	}
	name = strings.Clone(name) // it may be a slice of a request body
	names[name] = name
	return name
}
