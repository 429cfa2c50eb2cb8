package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// registerGauges reports the State whenever metrics are collected.
func (r *Recorder) registerGauges(meter metric.Meter) error {
	var (
		errs error
		all  []metric.Observable
	)
	gauge := func(name, unit, description string) metric.Float64Observable {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs, all = errors.Join(errs, err), append(all, g)
		return g
	}
	counter := func(name, description string) metric.Int64Observable {
		c, err := meter.Int64ObservableCounter(name, metric.WithDescription(description))
		errs, all = errors.Join(errs, err), append(all, c)
		return c
	}
	var (
		policy        = gauge("prefixmesh.policy.info", "", "Always 1, with the hash of the policy in force.")
		policyValid   = gauge("prefixmesh.policy.valid", "", "0 while the policy file is refused and an older one is in force.")
		target        = gauge("prefixmesh.target_hit_ratio", "", "The policy's target hit ratio.")
		healthy       = gauge("prefixmesh.store.healthy", "", "1 while the store answers.")
		bodies        = gauge("prefixmesh.held_bodies", "By", "Size of the request bodies held in memory.")
		storeErrors   = counter("prefixmesh.store.errors", "Failed calls to the store.")
		emptied       = counter("prefixmesh.store.emptied", "Times the store was found to have lost its content.")
		droppedWrites = counter("prefixmesh.store.dropped_writes", "Background writes that were given up.")
		droppedLines  = counter("prefixmesh.log.dropped_lines", "Lines of the request log that could not be written.")
	)
	if errs != nil {
		return errs
	}
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		var dropped int64
		for _, sink := range r.sinks {
			if log, ok := sink.(*Log); ok {
				dropped += log.Dropped()
			}
		}
		o.ObserveInt64(droppedLines, dropped)
		state := r.state.Load()
		if state == nil {
			return nil
		}
		s := (*state)()
		o.ObserveFloat64(policy, 1, metric.WithAttributes(attribute.String("prefixmesh.policy.hash", s.PolicyHash)))
		o.ObserveFloat64(policyValid, oneIf(s.PolicyError == ""))
		o.ObserveFloat64(target, s.TargetHitRatio)
		o.ObserveFloat64(healthy, oneIf(s.StoreHealthy))
		o.ObserveFloat64(bodies, float64(s.BodyBytes))
		o.ObserveInt64(storeErrors, s.StoreErrors)
		o.ObserveInt64(emptied, s.StoreEmptied)
		o.ObserveInt64(droppedWrites, s.DroppedWrites)
		return nil
	}, all...)
	return err
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
