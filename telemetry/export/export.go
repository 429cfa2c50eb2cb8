// Package export sets up the OpenTelemetry SDK: OTLP as the standard OTEL_ variables ask, and a
// Prometheus endpoint.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/sync/errgroup"
)

const (
	shutdownWait = 3 * time.Second
	// seriesLimit is above what package telemetry's own caps let one instrument reach in practice.
	seriesLimit = 10_000
)

// An SDK holds the providers for telemetry.Options. A signal that is turned off has a no-op one.
type SDK struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Metrics        http.Handler // for /metrics

	shutdowns []func(context.Context) error
}

// Setup builds the SDK for this version of prefixmesh from the environment. It does not wait for a collector.
func Setup(ctx context.Context, version string) (*SDK, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s := &SDK{
		TracerProvider: tracenoop.NewTracerProvider(),
		MeterProvider:  metricnoop.NewMeterProvider(),
		Metrics:        promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}),
	}
	if strings.EqualFold(env("OTEL_SDK_DISABLED"), "true") {
		return s, nil
	}
	// Without an instance id, the counters of replicas would overwrite each other in a backend.
	host, _ := os.Hostname()
	res, err := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(
		attribute.String("service.name", "prefixmesh"),
		attribute.String("service.version", version),
		attribute.String("service.instance.id", fmt.Sprintf("%s-%d", host, os.Getpid())),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if err := errors.Join(s.setUpTraces(ctx, res), s.setUpMetrics(ctx, res, registry)); err != nil {
		_ = s.Shutdown(ctx) // nothing has been recorded
		return nil, err
	}
	return s, nil
}

// Shutdown exports what is queued. It takes a few seconds at most, also when ctx is already cancelled.
func (s *SDK) Shutdown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownWait)
	defer cancel()
	var group errgroup.Group
	for _, shutdown := range s.shutdowns {
		group.Go(func() error { return shutdown(ctx) })
	}
	return group.Wait()
}

func (s *SDK) setUpTraces(ctx context.Context, res *resource.Resource) error {
	protocol, err := otlpProtocol("TRACES")
	if err != nil || protocol == "" {
		return err
	}
	var exporter sdktrace.SpanExporter
	switch protocol {
	case "grpc":
		exporter, err = newPackingExporter(ctx, otlptracegrpc.NewClient())
	case "http/protobuf":
		exporter, err = newPackingExporter(ctx, otlptracehttp.NewClient())
	default:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return fmt.Errorf("set up the OTLP trace exporter: %w", err)
	}
	// The batcher's queue is bounded, and drops spans rather than wait for a collector.
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithBatcher(exporter))
	s.TracerProvider, s.shutdowns = provider, append(s.shutdowns, provider.Shutdown)
	return nil
}

func (s *SDK) setUpMetrics(ctx context.Context, res *resource.Resource, registry prometheus.Registerer) error {
	protocol, err := otlpProtocol("METRICS")
	if err != nil {
		return err
	}
	scraped, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(),
		otelprometheus.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes))
	if err != nil {
		return fmt.Errorf("set up /metrics: %w", err)
	}
	options := []sdkmetric.Option{sdkmetric.WithResource(res), sdkmetric.WithReader(scraped)}
	if env("OTEL_GO_X_CARDINALITY_LIMIT") == "" {
		options = append(options, sdkmetric.WithCardinalityLimit(seriesLimit))
	}
	if env("OTEL_METRICS_EXEMPLAR_FILTER") == "" {
		options = append(options, sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter))
	}
	if protocol != "" {
		var exporter sdkmetric.Exporter
		if protocol == "grpc" {
			exporter, err = otlpmetricgrpc.New(ctx)
		} else {
			exporter, err = otlpmetrichttp.New(ctx)
		}
		if err != nil {
			return fmt.Errorf("set up the OTLP metric exporter: %w", err)
		}
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	provider := sdkmetric.NewMeterProvider(options...)
	s.MeterProvider, s.shutdowns = provider, append(s.shutdowns, provider.Shutdown)
	return nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// otlpProtocol returns how a signal, TRACES or METRICS, is exported, or nothing if it is not.
func otlpProtocol(signal string) (string, error) {
	wanted := false
	variable := "OTEL_" + signal + "_EXPORTER"
	for name := range strings.SplitSeq(strings.ToLower(env(variable)), ",") {
		switch name = strings.TrimSpace(name); {
		case name == "":
			wanted = wanted || cmp.Or(env("OTEL_EXPORTER_OTLP_"+signal+"_ENDPOINT"), env("OTEL_EXPORTER_OTLP_ENDPOINT")) != ""
		case name == "otlp":
			wanted = true
		case name == "none", name == "prometheus" && signal == "METRICS":
		default:
			return "", fmt.Errorf("%s: there is no exporter %q; use otlp or none", variable, name)
		}
	}
	if !wanted {
		return "", nil
	}
	if variable = "OTEL_EXPORTER_OTLP_" + signal + "_PROTOCOL"; env(variable) == "" {
		variable = "OTEL_EXPORTER_OTLP_PROTOCOL"
	}
	switch protocol := cmp.Or(strings.ToLower(env(variable)), "http/protobuf"); protocol {
	case "grpc", "http/protobuf", "http/json":
		return protocol, nil
	default:
		return "", fmt.Errorf("%s: there is no protocol %q; use grpc or http/protobuf", variable, protocol)
	}
}
