// Package extproc is the Envoy door: a gRPC server for the ext_proc filter.
//
// It is meant for a request body in BUFFERED mode and a response body in STREAMED mode, and handles
// or safely passes every other.
package extproc

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/internal/engine"
)

// maxMessage is above Envoy's buffer limit, so that a body too large to read is passed, not failed.
const maxMessage = 2 * engine.MaxBody

// lastCall is how long Shutdown gives open streams to be handed back to Envoy once its time is up.
const lastCall = time.Second

// A Server serves Envoy's external processing protocol, and gRPC health.
type Server struct {
	grpc      *grpc.Server
	health    *health.Server
	processor processor
}

type processor struct {
	extprocv3.UnimplementedExternalProcessorServer
	engine  *engine.Engine
	leaving atomic.Bool
}

// NewServer returns a Server for an engine. The options, such as credentials, go to gRPC.
func NewServer(e *prefixmesh.Engine, options ...grpc.ServerOption) *Server {
	s := &Server{health: health.NewServer(), processor: processor{engine: (*engine.Engine)(e)}}
	s.grpc = grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		experimental.BufferPool(pool{}),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.StaticStreamWindowSize(2 << 20),
		grpc.StaticConnWindowSize(32 << 20),
		grpc.ReadBufferSize(256 << 10),
		grpc.WriteBufferSize(256 << 10),
		// Workers keep the stacks that they have grown. Streams beyond them get a goroutine each.
		grpc.NumStreamWorkers(uint32(16 * runtime.GOMAXPROCS(0))),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 500 * time.Millisecond, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	}, options...)...)
	extprocv3.RegisterExternalProcessorServer(s.grpc, &s.processor)
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.health.SetServingStatus(extprocv3.ExternalProcessor_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	return s
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error { return s.grpc.Serve(listener) }

// Shutdown takes no more requests, and waits for open ones until the context ends. Responses that
// are still streaming then are left to Envoy, which finishes them without us.
func (s *Server) Shutdown(ctx context.Context) {
	s.health.Shutdown()
	done := make(chan struct{})
	go func() {
		s.grpc.GracefulStop()
		close(done)
	}()
	select {
	case <-done:
		return
	case <-ctx.Done():
	}
	s.processor.leaving.Store(true)
	select {
	case <-done:
	case <-time.After(lastCall):
		s.grpc.Stop()
	}
}

// Process handles one HTTP request and its response.
func (p *processor) Process(grpcStream extprocv3.ExternalProcessor_ProcessServer) error {
	s := stream{ServerStream: grpcStream, engine: p.engine, modes: recommendedModes}
	s.byPrefix = slices.Contains(metadata.ValueFromIncomingContext(s.Context(), "x-prefixmesh-routing"), "prefix")
	defer s.end()
	for !s.done && (!p.leaving.Load() || !s.canLeave()) {
		// Envoy's usual way to close is to cancel, so no error of receiving is worth reporting.
		if s.RecvMsg(&s.message) != nil {
			break
		}
		s.handle()
		s.message.free()
	}
	return s.err
}
