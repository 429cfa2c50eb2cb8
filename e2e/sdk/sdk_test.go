package sdk

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	tracesdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
	"github.com/prefixmesh/prefixmesh/policy"
)

const (
	toolCalls = 3
	answer    = "All done."
)

var (
	instructions = strings.Repeat("Be careful and brief. ", 800)
	toolOutput   = strings.Repeat("a line of the file\n", 200)
	toolSchema   = map[string]any{"type": "object", "properties": map[string]any{"path": map[string]any{"type": "string"}}}
)

// A loop is a program that uses the library, with a simulated provider behind it.
type loop struct {
	ctx      context.Context // in the program's own trace
	url      string
	client   *http.Client
	provider *simulator.Simulator
	spans    *tracetest.SpanRecorder
}

func newLoop(t *testing.T, provider string) loop {
	l := loop{spans: tracetest.NewSpanRecorder()}
	l.provider = simulator.New(simulator.Config{Provider: provider, KeepBodies: true, Compress: "gzip", Script: func(turn simulator.Turn) simulator.Reply {
		if turn.Step == toolCalls {
			return simulator.Reply{Text: answer}
		}
		return simulator.ToolLoop(turn)
	}})
	server := httptest.NewTLSServer(l.provider)
	t.Cleanup(server.Close)

	text := "version: 1\nroutes: [{provider: " + provider + ", shape: {tool_result: [{op: truncate, max_chars: 1000}]}}]"
	rules, err := policy.Parse("policy.yaml", []byte(text), policy.Options{})
	require.NoError(t, err)
	tracing := tracesdk.NewTracerProvider(tracesdk.WithSpanProcessor(l.spans))
	engine, err := prefixmesh.New(prefixmesh.Options{Policy: rules, TracerProvider: tracing})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, engine.Close(context.Background())) })

	l.url, l.client = server.URL, &http.Client{Transport: engine.Transport(server.Client().Transport)}
	l.ctx, _ = tracing.Tracer("program").Start(t.Context(), "task")
	return l
}

// check requires that the loop was shaped, cached and traced.
func (l loop) check(t *testing.T) {
	exchanges, spans := l.provider.Exchanges(), l.spans.Ended()
	require.Len(t, exchanges, toolCalls+1)
	require.Len(t, spans, len(exchanges))
	for i, bill := range exchanges {
		assert.Empty(t, bill.Rejection)
		assert.Zero(t, bill.DroppedReasoning)
		assert.Equal(t, trace.SpanContextFromContext(l.ctx).TraceID(), spans[i].Parent().TraceID())
		assert.Subset(t, spans[i].Attributes(), []attribute.KeyValue{
			attribute.Int64("gen_ai.usage.input_tokens", bill.Input()), attribute.Int64("gen_ai.usage.cache_read.input_tokens", bill.Read),
			attribute.Int64("gen_ai.usage.output_tokens", bill.Output),
		})
		assert.Empty(t, spans[i].Status().Code, "an SDK may close a stream at its last event, which is no failure")
		if i > 0 {
			assert.Subset(t, spans[i].Attributes(), []attribute.KeyValue{attribute.Int("prefixmesh.shaped", 1), attribute.String("prefixmesh.cache", "hit")})
		}
	}
}

func TestAnthropicMessages(t *testing.T) {
	l := newLoop(t, "anthropic")
	client := anthropic.NewClient(anthropicoption.WithoutEnvironmentDefaults(),
		anthropicoption.WithBaseURL(l.url), anthropicoption.WithAPIKey("made-up"), anthropicoption.WithHTTPClient(l.client))
	request := anthropic.MessageNewParams{
		Model: "claude-opus-5-5", MaxTokens: 1024, System: []anthropic.TextBlockParam{{Text: instructions}},
		Tools:    []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{Name: "read", InputSchema: anthropic.ToolInputSchemaParam{Properties: toolSchema["properties"]}}}},
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Find the bug."))},
	}
	for {
		var message anthropic.Message
		stream := client.Messages.NewStreaming(l.ctx, request)
		for stream.Next() {
			require.NoError(t, message.Accumulate(stream.Current()))
		}
		require.NoError(t, stream.Err())
		require.NoError(t, stream.Close())
		last := message.Content[len(message.Content)-1]
		if message.StopReason != anthropic.StopReasonToolUse {
			assert.Equal(t, answer, last.Text)
			break
		}
		require.NotEmpty(t, message.Content[0].Signature, "thinking that is bound to its prefix")
		request.Messages = append(request.Messages, message.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(last.ID, toolOutput, false)))
	}
	l.check(t)
}

func (l loop) openAI() openai.Client {
	return openai.NewClient(openaioption.WithBaseURL(l.url+"/v1"), openaioption.WithAPIKey("made-up"), openaioption.WithHTTPClient(l.client))
}

func TestOpenAIChat(t *testing.T) {
	l := newLoop(t, "openai")
	client := l.openAI()
	request := openai.ChatCompletionNewParams{
		Model:    "gpt-5.5",
		Tools:    []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "read", Parameters: toolSchema})},
		Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(instructions), openai.UserMessage("Find the bug.")},
	}
	for {
		var completion openai.ChatCompletionAccumulator
		stream := client.Chat.Completions.NewStreaming(l.ctx, request)
		for stream.Next() {
			require.NotEmpty(t, stream.Current().Choices, "the program did not ask for a chunk of usage")
			require.True(t, completion.AddChunk(stream.Current()))
		}
		require.NoError(t, stream.Err())
		require.NoError(t, stream.Close())
		message := completion.Choices[0].Message
		if len(message.ToolCalls) == 0 {
			assert.Equal(t, answer, message.Content)
			break
		}
		request.Messages = append(request.Messages, message.ToParam(), openai.ToolMessage(toolOutput, message.ToolCalls[0].ID))
	}
	l.check(t)
}

func TestOpenAIResponses(t *testing.T) {
	l := newLoop(t, "openai")
	client := l.openAI()
	request := responses.ResponseNewParams{
		Model: "gpt-6.2-sol", Instructions: openai.String(instructions),
		Tools: []responses.ToolUnionParam{responses.ToolParamOfFunction("read", toolSchema, false)},
		Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Find the bug.")},
	}
	for {
		var response responses.Response
		stream := client.Responses.NewStreaming(l.ctx, request)
		for stream.Next() {
			if event := stream.Current(); event.Type == "response.completed" {
				response = event.Response
			}
		}
		require.NoError(t, stream.Err())
		require.NoError(t, stream.Close())
		last := response.Output[len(response.Output)-1]
		if last.Type != "function_call" {
			assert.Equal(t, answer, response.OutputText())
			break
		}
		// Only what is new is sent.
		result := responses.ResponseInputItemParamOfFunctionCallOutput(toolOutput)
		result.OfFunctionCallOutput.CallID = openai.String(last.CallID)
		request.PreviousResponseID = openai.String(response.ID)
		request.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{result}}
	}
	l.check(t)
}

func TestTheLibraryBringsNoEnvoyGRPCValkeyOrSDK(t *testing.T) {
	list := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = harness.Root()
		output, err := cmd.Output()
		require.NoError(t, err)
		return string(output)
	}
	packages, module := list("list", "-deps", "."), list("mod", "edit", "-print")
	require.Contains(t, packages, "prefixmesh/internal/engine")
	for _, name := range []string{"envoyproxy", "google.golang.org/grpc", "valkey", "anthropic-sdk-go", "openai-go"} {
		assert.False(t, strings.Contains(packages, name), "the root package imports %s", name)
	}
	for _, name := range []string{"anthropic-sdk-go", "openai-go"} {
		assert.False(t, strings.Contains(module, name), "the root module requires %s", name)
	}
}
