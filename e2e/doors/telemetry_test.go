package doors

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// servedDoors are the binary's own, each with a protocol for its spans.
var (
	servedDoors = []door{proxyDoor, shippedDoor}
	protocols   = map[door]string{proxyDoor: "http/protobuf", shippedDoor: "grpc"}
)

func TestASpanHasTheCachedTokensAndTheCallersTrace(t *testing.T) {
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	eachDoor(t, servedDoors, func(t *testing.T, d door) {
		receiver, provider := harness.StartReceiver(t), simulator.New(simulator.Config{})
		c := d.open(t, newUpstream(t), func(mesh *harness.MeshOptions, _ *harness.EnvoyOptions) {
			mesh.Env = receiver.Env(protocols[d])
		}).caller(t, "traced")
		c.upstream.answer(provider.ServeHTTP)
		agent := c.agent("anthropic", agents.Config{})
		for i, stream := range []bool{false, true, false, true} {
			parent := fmt.Sprintf("%016x", i+1)
			agent.Stream, agent.Header["Traceparent"] = stream, []string{"00-" + traceID + "-" + parent + "-01"}
			require.NoError(t, agent.Run(t.Context(), 1))

			span, bill := receiver.Spans(i + 1)[i], provider.Last()
			assert.Equal(t, []any{"chat " + agent.Model, traceID, parent, trace.Span_SPAN_KIND_CLIENT}, []any{span.Name, span.TraceID, span.ParentID, span.Raw.GetKind()})
			assert.Equal(t, i > 0, bill.Read > 0)
			assert.Subset(t, span.Attributes, map[string]any{
				"gen_ai.usage.input_tokens": bill.Input(), "gen_ai.usage.cache_read.input_tokens": bill.Read,
				"gen_ai.usage.cache_write.input_tokens": bill.Written, "gen_ai.usage.output_tokens": bill.Output,
				"gen_ai.provider.name": "anthropic", "gen_ai.request.stream": stream, "prefixmesh.door": d.kind,
			})
			assert.Equal(t, agent.Header.Get("Traceparent"), c.arrived().Header.Get("Traceparent"))
		}
	})
}

// command runs prefixmesh to its end, and returns all that it wrote.
func command(t *testing.T, args ...string) string {
	output, err := exec.CommandContext(t.Context(), harness.Binary(t), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTokenTotalsEverywhereEqualTheBill(t *testing.T) {
	eachDoor(t, servedDoors, func(t *testing.T, d door) {
		receiver := harness.StartReceiver(t)
		c := d.open(t, newUpstream(t), func(mesh *harness.MeshOptions, _ *harness.EnvoyOptions) {
			mesh.Env = receiver.Env(protocols[d])
		}).caller(t, "billed")
		billed := c.converse().billed

		// What is free must add nothing: a token count, a rejection and a list of models.
		free := simulator.New(simulator.Config{})
		c.upstream.answer(free.ServeHTTP)
		require.Equal(t, http.StatusOK, c.post(messagesPath+"/count_tokens", messages(small)).StatusCode)
		require.Equal(t, http.StatusBadRequest, c.post(messagesPath, messages(small)[:small/2]).StatusCode)
		c.do(c.newRequest(http.MethodGet, "/anthropic/v1/models", nil))
		require.Zero(t, free.Bill().Input())
		c.records(2)

		records, spans, metrics := c.logged(), receiver.Spans(len(billed)+2), c.metrics()
		reports := []string{c.mesh.Admin("/api/report"), command(t, "report", "--format", "json", c.logFile)}
		for _, kind := range []struct {
			field, attribute string
			of               func(simulator.Usage) int64
		}{
			{"input_tokens", "input_tokens", simulator.Usage.Input},
			{"cache_read_tokens", "cache_read.input_tokens", func(u simulator.Usage) int64 { return u.Read }},
			{"cache_write_tokens", "cache_write.input_tokens", func(u simulator.Usage) int64 { return u.Written }},
			{"output_tokens", "output_tokens", func(u simulator.Usage) int64 { return u.Output }},
		} {
			var want, inSpans int64
			for _, exchange := range billed {
				want += kind.of(exchange.Usage)
			}
			for _, span := range spans {
				count, _ := span.Attributes["gen_ai.usage."+kind.attribute].(int64)
				inSpans += count
			}
			require.NotZero(t, want)
			assert.Equal(t, want, inSpans, "%s in spans", kind.field)
			assert.Equal(t, want, harness.Sum(records, kind.field), "%s in the log", kind.field)
			metric := "gen_ai_client_inference_usage_" + strings.ReplaceAll(kind.attribute, ".", "_") + "_total"
			assert.EqualValues(t, want, harness.MetricSum(metrics, metric), metric)
			for _, report := range reports {
				assert.Equal(t, want, gjson.Get(report, "total."+kind.field).Int(), "%s in a report", kind.field)
			}
		}
	})
}

const canary = "CANARY7f3a9c"

// leakyPolicy asks for everything that handles text. The last op of a chain fails, quoting its input.
func leakyPolicy(upstream, dead string) string {
	text := "version: 1\nbuiltin_routes: false\ntenant_header: x-team\nroutes:\n" +
		"  - {match: {workload: unreachable, path_prefix: /anthropic}, provider: anthropic, upstream: " + dead + "}\n"
	for _, name := range providers {
		text += fmt.Sprintf(`  - {match: {path_prefix: /%s}, provider: %[1]s, upstream: %q, stabilize: {tools: hold, system: append}, shape: {
      reasoning: [{op: head, max_chars: 20}], assistant_text: [{op: head, max_chars: 80}],
      tool_result: [{op: truncate, max_chars: 400}, {op: exec, command: [sh, -c, "head -n 1 >&2; exit 1"]}]}}
`, name, upstream)
	}
	return text
}

// plant puts the canary at the start of every piece of prose in a request, and in the system prompt a second time if asked.
func plant(t *testing.T, body []byte, changed bool) string {
	text := string(body)
	var walk func(path string, value gjson.Result)
	walk = func(path string, value gjson.Result) {
		if value.Type == gjson.JSON {
			value.ForEach(func(key, child gjson.Result) bool {
				walk(strings.TrimPrefix(path+"."+key.String(), "."), child)
				return true
			})
		} else if len(value.Str) > 20 && strings.Contains(value.Str, " ") && !gjson.Valid(value.Str) {
			planted := canary + " " + value.Str
			if changed && len(value.Str) > 10_000 {
				planted += "\nToday's word is " + canary
			}
			var err error
			text, err = sjson.Set(text, path, planted)
			require.NoError(t, err)
		}
	}
	walk("", gjson.Parse(text))
	return strings.ReplaceAll(text, `"path`, `"`+canary)
}

func TestACanaryAppearsNowhere(t *testing.T) {
	eachDoor(t, servedDoors, func(t *testing.T, d door) {
		receiver, up := harness.StartReceiver(t), newUpstream(t)
		c := d.open(t, up, func(mesh *harness.MeshOptions, _ *harness.EnvoyOptions) {
			mesh.Policy, mesh.Args = leakyPolicy(up.URL, "http://"+harness.DeadAddr(t)), []string{"--allow-exec"}
			mesh.Env = receiver.Env(protocols[d])
		}).caller(t, "canary")
		sent := 0
		post := func(path, body string) reply {
			sent++
			separator := map[bool]string{false: "?", true: "&"}[strings.Contains(path, "?")]
			return c.post(path+separator+"key="+canary, body, "X-Api-Key", canary, "Authorization", "Bearer "+canary,
				"X-Goog-Api-Key", canary, "Cookie", canary, "X-Team", canary, "X-Session-Id", canary, "Baggage", "user="+canary)
		}

		for seed, at := range dialects {
			up.answer(simulator.New(simulator.Config{Provider: at.provider, Script: func(simulator.Turn) simulator.Reply {
				return simulator.Reply{Reasoning: canary, Text: canary}
			}}).ServeHTTP)
			agent := agents.New(agents.Config{Dialect: at.dialect, Stream: true, Seed: uint64(seed)})
			for turn := range 4 {
				got := post("/"+at.provider+agent.Path(), plant(t, agent.Body(), turn == 3))
				require.Equal(t, http.StatusOK, got.StatusCode, got.body)
				require.Contains(t, got.body, canary)
				agent.Advance()
			}
		}
		request := plant(t, []byte(messages(small)), false)
		for _, status := range []int{200, 400, 401, 500} {
			for contentType, frame := range map[string]string{"application/json": "%s", eventStream: "event: error\ndata: %s\n\n"} {
				up.answer(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Type", contentType)
					w.WriteHeader(status)
					fmt.Fprintf(w, frame, `{"type":"error","error":{"type":"bad input: `+canary+`","message":"cache_control near `+canary+`"}}`)
				})
				post(messagesPath, request)
				post(chatPath, plant(t, agents.New(agents.Config{Dialect: agents.Chat, Stream: true}).Body(), false))
			}
		}
		post(messagesPath, request[:small/2])
		post(messagesPath, `{"`+canary+`":`+canary+`}`)
		post("/nowhere/v1/messages", request)
		up.answer(func(w http.ResponseWriter, _ *http.Request) { // an answer that is not HTTP
			if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
				_, _ = io.WriteString(conn, canary+"\r\n\r\n")
				_ = conn.Close()
			}
		})
		require.GreaterOrEqual(t, post(messagesPath, request).StatusCode, 500)
		c.do(c.newRequest(http.MethodGet, "/anthropic/v1/files/"+canary+"?key="+canary, nil))
		records := c.records(sent)
		if d.kind == "proxy" {
			c.workload = "unreachable"
			require.Equal(t, http.StatusBadGateway, post(messagesPath, request).StatusCode)
		}
		var all string
		for _, record := range records {
			all += record.Raw
		}
		for _, proof := range []string{"shape.tool_result", "shape.reasoning", "stabilize.system", "op_failures", "invalid_json"} {
			assert.True(t, strings.Contains(all, proof), "no request reached %s", proof)
		}

		places := map[string]string{"metrics": c.metrics(), "live report": c.mesh.Admin("/api/report"), "dashboard": c.mesh.Admin("/")}
		for _, span := range receiver.Spans(sent) {
			places["spans"] += fmt.Sprintln(span.Raw, span.Resource)
		}
		c.stop()
		places["output"] = c.mesh.Output()
		for _, format := range []string{"table", "json", "csv"} {
			places[format+" report"] = command(t, "report", "--format", format, c.logFile)
		}
		for _, root := range []string{c.mesh.Store, c.logFile} {
			require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					var content []byte
					content, err = os.ReadFile(path)
					places[path] = string(content)
				}
				return err
			}))
		}
		for place, text := range places {
			text = strings.ToUpper(text)
			if at := strings.Index(text, strings.ToUpper(canary)); at >= 0 {
				t.Errorf("the canary is in %s: %q", place, text[max(0, at-150):at+len(canary)])
			}
		}
	})
}
