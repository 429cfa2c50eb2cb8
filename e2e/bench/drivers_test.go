//go:build linux

package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/structpb"
)

type processStream = extprocv3.ExternalProcessor_ProcessClient

// envoy plays Envoy's part in the ext_proc protocol, with the windows that Envoy has.
type envoy struct {
	client extprocv3.ExternalProcessorClient
	// twoStreams adds the upstream filter's stream that Envoy AI Gateway needs.
	twoStreams bool
}

func dial(b *testing.B, s server) envoy {
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)), grpc.WithStaticStreamWindowSize(16<<20), grpc.WithStaticConnWindowSize(24<<20))
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return envoy{extprocv3.NewExternalProcessorClient(conn), s.kind == "aigateway"}
}

func headerMap(pairs ...string) *extprocv3.HttpHeaders {
	headers := &corev3.HeaderMap{}
	for i := 0; i < len(pairs); i += 2 {
		headers.Headers = append(headers.Headers, &corev3.HeaderValue{Key: pairs[i], RawValue: []byte(pairs[i+1])})
	}
	return &extprocv3.HttpHeaders{Headers: headers}
}

func exchange(stream processStream, request *extprocv3.ProcessingRequest) (*extprocv3.ProcessingResponse, error) {
	if err := stream.Send(request); err != nil {
		return nil, err
	}
	reply, err := stream.Recv()
	if refusal := reply.GetImmediateResponse(); refusal != nil {
		return nil, fmt.Errorf("the processor refused the request: %s", refusal.GetBody())
	}
	return reply, err
}

// open sends a request and its response's headers.
func (e envoy) open(ctx context.Context, in input, body []byte) (processStream, error) {
	stream, err := e.client.Process(ctx)
	if err != nil {
		return nil, err
	}
	path := in.path
	if e.twoStreams {
		path = strings.TrimPrefix(path, "/openai")
	}
	headers := headerMap(":authority", "127.0.0.1:8080", ":path", path, ":method", "POST", ":scheme", "http", "content-type", "application/json",
		"content-length", strconv.Itoa(len(body)), "authorization", "Bearer made-up", "user-agent", "bench/1", "accept", "*/*",
		"x-request-id", strconv.FormatUint(lastSeed.Add(1), 10))
	for _, request := range []*extprocv3.ProcessingRequest{
		{Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: headers}},
		{Request: &extprocv3.ProcessingRequest_RequestBody{RequestBody: &extprocv3.HttpBody{Body: body, EndOfStream: true}}},
	} {
		reply, err := exchange(stream, request)
		if err != nil {
			return nil, err
		}
		if e.twoStreams {
			headers = withChanges(headers, reply)
		}
	}
	if e.twoStreams {
		if err := e.upstreamFilter(ctx, headers); err != nil {
			return nil, err
		}
	}
	_, err = exchange(stream, &extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseHeaders{
		ResponseHeaders: headerMap(":status", "200", "content-type", in.contentType(), "date", "Sat, 02 Jan 2027 00:00:00 GMT"),
	}})
	return stream, err
}

func withChanges(headers *extprocv3.HttpHeaders, reply *extprocv3.ProcessingResponse) *extprocv3.HttpHeaders {
	all := append([]*corev3.HeaderValue(nil), headers.GetHeaders().GetHeaders()...)
	for _, common := range []*extprocv3.CommonResponse{reply.GetRequestHeaders().GetResponse(), reply.GetRequestBody().GetResponse()} {
		for _, set := range common.GetHeaderMutation().GetSetHeaders() {
			all = append(all, set.GetHeader())
		}
	}
	return &extprocv3.HttpHeaders{Headers: &corev3.HeaderMap{Headers: all}}
}

// upstreamFilter names the backend "openai", which AI Gateway's configuration must have.
func (e envoy) upstreamFilter(ctx context.Context, headers *extprocv3.HttpHeaders) error {
	stream, err := e.client.Process(ctx)
	if err != nil {
		return err
	}
	_, err = exchange(stream, &extprocv3.ProcessingRequest{
		Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: headers},
		Attributes: map[string]*structpb.Struct{"envoy.filters.http.ext_proc": {Fields: map[string]*structpb.Value{
			"xds.upstream_host_metadata.filter_metadata['aigateway.envoy.io']['per_route_rule_backend_name']": structpb.NewStringValue("openai"),
		}}},
	})
	return err
}

// respond sends the response's body without waiting for each reply, as Envoy does.
func respond(stream processStream, in input) error {
	sent := make(chan error, 1)
	go func() {
		var err error
		for i, chunk := range in.response {
			time.Sleep(in.pause)
			err = errors.Join(err, stream.Send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_ResponseBody{
				ResponseBody: &extprocv3.HttpBody{Body: chunk, EndOfStream: i == len(in.response)-1},
			}}))
		}
		sent <- err
	}()
	for range in.response {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
	return <-sent
}

func (e envoy) send(in input, body []byte) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := e.open(ctx, in, body)
	if err != nil {
		return err
	}
	return respond(stream, in)
}

func post(client *http.Client, url string, body []byte) error {
	request, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer made-up"}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %.300s", response.Status, answer)
	}
	return err
}

func newClient(b *testing.B) *http.Client {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: inFlight}}
	b.Cleanup(client.CloseIdleConnections)
	return client
}

// reach returns contenders for servers of any kind. Peers get paths without the mesh's prefix.
func reach(b *testing.B, servers ...server) (contenders []contender) {
	for _, s := range servers {
		if s.kind != "proxy" {
			contenders = append(contenders, contender{s, dial(b, s).send})
			continue
		}
		client, strip := newClient(b), ""
		if len(peersOf("proxy")) > 0 && !strings.HasPrefix(s.name, "prefixmesh") {
			strip = "/openai"
		}
		contenders = append(contenders, contender{s, func(in input, body []byte) error {
			return post(client, "http://"+s.address+strings.TrimPrefix(in.path, strip), body)
		}})
	}
	return contenders
}
