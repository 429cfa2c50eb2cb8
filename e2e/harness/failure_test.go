package harness_test

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// A stub is a processor that changes nothing, so that these tests are of Envoy's configuration alone.
type stub struct {
	extproc.UnimplementedExternalProcessorServer
	silent    bool
	streaming chan struct{} // if set, gets a value once a chunk of a response has been answered
}

func (s *stub) Process(stream extproc.ExternalProcessor_ProcessServer) error {
	metadata, err := structpb.NewStruct(map[string]any{"prefixmesh": map[string]any{"cache": "hit", "input_tokens": 7}})
	for err == nil {
		var request *extproc.ProcessingRequest
		if request, err = stream.Recv(); err != nil || s.silent {
			continue
		}
		reply := &extproc.ProcessingResponse{DynamicMetadata: metadata}
		switch {
		case request.GetRequestHeaders() != nil:
			reply.Response = &extproc.ProcessingResponse_RequestHeaders{RequestHeaders: &extproc.HeadersResponse{}}
		case request.GetRequestBody() != nil:
			reply.Response = &extproc.ProcessingResponse_RequestBody{RequestBody: &extproc.BodyResponse{}}
		case request.GetResponseHeaders() != nil:
			reply.Response = &extproc.ProcessingResponse_ResponseHeaders{ResponseHeaders: &extproc.HeadersResponse{}}
		default:
			reply.Response = &extproc.ProcessingResponse_ResponseBody{ResponseBody: &extproc.BodyResponse{}}
		}
		if err = stream.Send(reply); request.GetResponseBody() != nil {
			select {
			case s.streaming <- struct{}{}:
			default:
			}
		}
	}
	return err
}

func (s *stub) start(t *testing.T, network, address string) (*grpc.Server, string) {
	listener, err := net.Listen(network, address)
	require.NoError(t, err)
	server := grpc.NewServer()
	extproc.RegisterExternalProcessorServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, listener.Addr().String()
}

func step(t *testing.T, envoy *harness.Envoy) error {
	return agents.New(agents.Config{BaseURL: envoy.URL + "/anthropic", Stream: true, Attempts: 1}).Run(t.Context(), 1)
}

func TestMetadataReachesTheAccessLogAcrossARestart(t *testing.T) {
	_, socket := new(stub).start(t, "unix", filepath.Join(t.TempDir(), "p"))
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{
		FailClosed: true, Upstream: serve(t, simulator.New(simulator.Config{})), Processors: []string{"unix:" + socket},
	})
	envoy.Freeze()
	envoy.Restart()
	require.NoError(t, step(t, envoy))
	line := envoy.AccessLog(1)[0]
	assert.Equal(t, `["hit",7,null]`, line.Get("[cache,input_tokens,output_tokens]").Raw)
	assert.Zero(t, envoy.Stop())
}

func TestASilentProcessorTimesOut(t *testing.T) {
	for _, failClosed := range []bool{false, true} {
		_, processor := (&stub{silent: true}).start(t, "tcp", "127.0.0.1:0")
		err := step(t, harness.StartEnvoy(t, harness.EnvoyOptions{
			FailClosed: failClosed, Upstream: serve(t, simulator.New(simulator.Config{})),
			Processors: []string{processor}, Filter: harness.Object{"message_timeout": "0.1s"},
		}))
		if !failClosed {
			require.NoError(t, err)
			continue
		}
		var refused *agents.StatusError
		require.ErrorAs(t, err, &refused)
		assert.Equal(t, http.StatusGatewayTimeout, refused.Status)
	}
}

func TestAResponseOutlivesItsProcessorOnlyWhenFailingOpen(t *testing.T) {
	for _, failClosed := range []bool{false, true} {
		processor := &stub{streaming: make(chan struct{}, 1)}
		server, address := processor.start(t, "tcp", "127.0.0.1:0")
		provider := simulator.New(simulator.Config{Pace: func(ctx context.Context, event int) {
			if event == 1 {
				<-processor.streaming
				server.Stop()
				if failClosed {
					<-ctx.Done()
				}
			}
		}})
		err := step(t, harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: failClosed, Upstream: serve(t, provider), Processors: []string{address}}))
		assert.Equal(t, failClosed, err != nil, "%v", err)
	}
}
