package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"text/tabwriter"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/probe"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// RequestsPerHistory is raw, raw again and shaped. A model does not always agree with itself, and
// the second raw request shows how often.
const RequestsPerHistory = 3

// A Sample is the histories that are going to be sent to an endpoint.
type Sample struct {
	endpoint  *probe.Endpoint
	histories []history
	edited    int // the histories that it was drawn from
}

type history struct {
	file        string
	number      int
	order       int
	header      http.Header
	raw, shaped []byte
}

// Sample draws, evenly and repeatably, from the requests in the endpoint's format whose content the
// first policy edits. It sends nothing to the endpoint.
func (c *Config) Sample(ctx context.Context, files []string, endpoint *probe.Endpoint, maxRequests int) (*Sample, error) {
	var seen atomic.Int64
	defer c.showProgress(func() string { return fmt.Sprintf("shaped %d requests", seen.Load()) })()
	s, random, size := &Sample{endpoint: endpoint}, rand.New(rand.NewPCG(1, 1)), maxRequests/RequestsPerHistory
	for _, file := range files {
		err := c.eachShaped(ctx, file, func(call call, shaped []byte) error {
			if call.endpoint.Dialect != endpoint.Dialect || call.endpoint.Purpose != dialect.Generate {
				return nil
			}
			seen.Add(1)
			if onlyHints := simulator.OnlyHintsDiffer(call.Body, shaped) == nil; onlyHints || !gjson.ValidBytes(call.Body) {
				return nil
			}
			s.edited++
			h := history{file, call.number, s.edited, call.Header, call.Body, shaped}
			if len(s.histories) < size {
				s.histories = append(s.histories, h)
			} else if i := random.IntN(s.edited); i < size {
				s.histories[i] = h
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	switch {
	case seen.Load() == 0:
		return nil, fmt.Errorf("no request is in the endpoint's format, which is %s", endpoint.Dialect.Name)
	case s.edited == 0:
		return nil, fmt.Errorf("the policy changes nothing that the model reads in these %d requests, so there is nothing to compare", seen.Load())
	}
	slices.SortFunc(s.histories, func(a, b history) int { return cmp.Compare(a.order, b.order) })
	return s, nil
}

// Statement says what Compare is going to send.
func (s *Sample) Statement() string {
	var bytes int64
	for _, h := range s.histories {
		bytes += int64(2*len(h.raw) + len(h.shaped))
	}
	return fmt.Sprintf("At most %d paid requests to %s:\n%d of the %d histories that the policy edits, each raw, raw again and shaped.\nIn all %s, or about %d input tokens, and the output that each request allows.",
		RequestsPerHistory*len(s.histories), s.endpoint, len(s.histories), s.edited, size(bytes), bytes/4)
}

// A Divergence is how the model's actions compared.
type Divergence struct {
	Histories []Comparison `json:"histories"`
	// Compared counts the histories whose three requests were all answered.
	Compared int       `json:"compared"`
	RawAgain Agreement `json:"raw_again"`
	Shaped   Agreement `json:"shaped"`
}

// Agreement counts the histories on which the model did what it did on the first raw request.
type Agreement struct {
	Tools     int `json:"same_tools"`
	Arguments int `json:"same_tools_and_arguments"`
}

// A Comparison is what the model did on one history: the tools that it called, "answer", or the
// status of a refusal. Arguments are compared, and not shown.
type Comparison struct {
	File     string `json:"file"`
	Request  int    `json:"request"`
	Raw      string `json:"raw"`
	RawAgain string `json:"raw_again"`
	Shaped   string `json:"shaped"`
}

type action struct {
	tools, arguments string
	refused          bool
}

// Compare makes the paid requests. After an error it also returns what had been compared.
func (s *Sample) Compare(ctx context.Context, progress io.Writer) (*Divergence, error) {
	d := &Divergence{Histories: []Comparison{}}
	for n, h := range s.histories {
		fmt.Fprintf(progress, "history %d of %d\n", n+1, len(s.histories))
		var actions [RequestsPerHistory]action
		answered := true
		for i, body := range [...][]byte{h.raw, h.raw, h.shaped} {
			var err error
			if actions[i], err = s.ask(ctx, h.header, body); err != nil {
				return d, err
			}
			if answered = !actions[i].refused; !answered {
				break // the rest would be paid for nothing
			}
		}
		d.Histories = append(d.Histories, Comparison{h.file, h.number, actions[0].tools, actions[1].against(actions[0]), actions[2].against(actions[0])})
		if answered {
			d.Compared++
			d.RawAgain.count(actions[1], actions[0])
			d.Shaped.count(actions[2], actions[0])
		}
	}
	return d, nil
}

func (s *Sample) ask(ctx context.Context, header http.Header, body []byte) (a action, err error) {
	for _, streaming := range [...]string{"stream", "stream_options"} {
		if body, err = sjson.DeleteBytes(body, streaming); err != nil {
			return action{}, err
		}
	}
	answer, err := s.endpoint.Post(ctx, header, body)
	if refusal, ok := errors.AsType[*probe.Refusal](err); ok && refusal.OfRequest() {
		return action{tools: fmt.Sprint("status ", refusal.Status), refused: true}, nil
	}
	if err != nil {
		return action{}, err
	}
	reply, path := gjson.GetBytes(answer, "choices.0.message"), "tool_calls.#.function"
	if s.endpoint.Dialect == dialect.Anthropic {
		reply, path = gjson.GetBytes(answer, "content"), `#(type=="tool_use")#`
	}
	if reply.Type != gjson.JSON {
		return action{}, fmt.Errorf("the endpoint's answer is not a reply in the %s format", s.endpoint.Dialect.Name)
	}
	var tools, arguments []string
	for _, call := range reply.Get(path).Array() {
		name := call.Get("name").Str
		tools, arguments = append(tools, name), append(arguments, name+canonical(cmp.Or(call.Get("input").Raw, call.Get("arguments").Str)))
	}
	// Parallel calls have no order.
	slices.Sort(tools)
	slices.Sort(arguments)
	return action{tools: cmp.Or(strings.Join(tools, "+"), "answer"), arguments: strings.Join(arguments, "\n")}, nil
}

// canonical spells JSON with sorted keys and no spaces.
func canonical(text string) string {
	var value any
	decoder := json.NewDecoder(strings.NewReader(text))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		return text
	}
	sorted, _ := json.Marshal(value) // it has just been decoded
	return string(sorted)
}

func (a action) against(first action) string {
	if a.tools == first.tools && a.arguments != first.arguments {
		return a.tools + " (other arguments)"
	}
	return cmp.Or(a.tools, "not sent")
}

func (g *Agreement) count(a, first action) {
	if a.tools == first.tools {
		g.Tools++
	}
	if a == first {
		g.Arguments++
	}
}

// Write prints each history's actions, and how often they agreed.
func (d *Divergence) Write(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "history\traw\traw again\tshaped")
	for _, h := range d.Histories {
		fmt.Fprintf(table, "%s #%d\t%s\t%s\t%s\n", printable(stem(filepath.Base(h.File))), h.Request, printable(h.Raw), printable(h.RawAgain), printable(h.Shaped))
	}
	fmt.Fprintf(table, "\nagreement with raw\tsame tools\tsame arguments too\n")
	for i, g := range []Agreement{d.RawAgain, d.Shaped} {
		fmt.Fprintf(table, "%s\t%d of %d\t%d of %[3]d\n", [...]string{"raw again", "shaped"}[i], g.Tools, d.Compared, g.Arguments)
	}
	return table.Flush()
}
