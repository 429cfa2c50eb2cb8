package replay

import (
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// breaksShown bounds the breaks that a table lists for one run.
const breaksShown = 5

// Percent spells a ratio, rounded down as reports do, so that a missed target never looks met.
func Percent(ratio float64) string { return fmt.Sprintf("%.1f%%", math.Floor(1000*ratio)/10) }

// printable escapes what a terminal would obey.
func printable(s string) string {
	quoted := strconv.QuoteToGraphic(s)
	return quoted[1 : len(quoted)-1]
}

func (b Break) String() string {
	return printable(strings.TrimSuffix(fmt.Sprintf("request %d: the %s changed %s (%s)", b.Request, b.By, b.At, b.Change), " ()"))
}

// label names an agent by its file, and by its workload too if the file has several.
func (r *Result) label(i int) string {
	agent := r.Agents[i]
	name := stem(filepath.Base(agent.File))
	if i > 0 && r.Agents[i-1].File == agent.File || i+1 < len(r.Agents) && r.Agents[i+1].File == agent.File {
		name += ": " + agent.Workload
	}
	return printable(name)
}

// Write prints the result as a table, followed by the breaks and by what was assumed.
func (r *Result) Write(w io.Writer) error {
	var b strings.Builder
	width := len("direct")
	for _, run := range r.Total {
		width = max(width, len([]rune(printable(run.Name))))
	}
	row := func(name string, cells ...any) {
		line := fmt.Sprintf("  %-*s %8v %9v %7v %7v %5v %10v %9v", append([]any{width, name}, cells...)...)
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	block := func(title string, runs []Run) {
		b.WriteString(title + "\n")
		for i, run := range runs {
			t, change, ratio := run.Totals, "", "unknown"
			if i > 0 && runs[0].Totals.Cost > 0 {
				change = fmt.Sprintf("%+.1f%%", 100*(t.Cost/runs[0].Totals.Cost-1))
			}
			if t.Input > 0 {
				ratio = Percent(t.HitRatio())
			}
			row(printable(run.Name), t.Requests, size(t.Bytes), ratio, t.ClientBreaks, t.MeshBreaks, fmt.Sprintf("$%.4f", t.Cost), change)
		}
	}
	fmt.Fprintf(&b, "  %*s %8s %9s %7s %13s %10s %9s\n", width, "", "", "bytes", "hit", "breaks by", "simulated", "against")
	row("", "requests", "sent", "ratio", "client", "mesh", "input cost", "direct")
	for i, agent := range r.Agents {
		block(r.label(i), agent.Runs)
	}
	if len(r.Agents) > 1 {
		block("total", r.Total)
	}
	for _, section := range [][]string{r.findings(), r.assumptions()} {
		if len(section) > 0 {
			b.WriteString("\n" + strings.Join(section, "\n") + "\n")
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func size(bytes int64) string {
	if bytes < 1e6 {
		return fmt.Sprintf("%.1f kB", float64(bytes)/1e3)
	}
	return fmt.Sprintf("%.1f MB", float64(bytes)/1e6)
}

// findings lists what went wrong in each run.
func (r *Result) findings() (lines []string) {
	for i, agent := range r.Agents {
		for lane, run := range agent.Runs {
			var found []string
			t := run.Totals
			if lane > 0 { // the direct run's breaks are a policy's too, unless it holds them
				for _, b := range run.Breaks[:min(len(run.Breaks), breaksShown)] {
					found = append(found, b.String())
				}
				if more := t.ClientBreaks + t.MeshBreaks - breaksShown; more > 0 {
					found = append(found, fmt.Sprintf("and %d more", more))
				}
			}
			for _, reason := range slices.Sorted(maps.Keys(run.Rejections)) {
				found = append(found, fmt.Sprintf("%d rejected (%s), which adds nothing to the cost", run.Rejections[reason], reason))
			}
			if t.OpFailures > 0 {
				found = append(found, fmt.Sprintf("%d ops failed and were skipped", t.OpFailures))
			}
			if t.KeepAliveReads > 0 {
				found = append(found, fmt.Sprintf("%d keep-alive reads, which are in the cost", t.KeepAliveReads))
			}
			if len(found) > 0 {
				lines = append(lines, r.label(i)+", "+printable(run.Name)+":\n  "+strings.Join(found, "\n  "))
			}
		}
	}
	return lines
}

func (r *Result) assumptions() (lines []string) {
	for _, agent := range r.Agents {
		for _, run := range agent.Runs[1:] {
			for _, d := range run.Destinations {
				if line := d.describe(); !slices.Contains(lines, line) {
					lines = append(lines, line)
				}
			}
		}
	}
	for _, run := range r.Total {
		if len(run.Unmatched) > 0 {
			lines = append(lines, printable("No request took these routes of "+run.Name+": "+strings.Join(run.Unmatched, ", ")+"."))
		}
	}
	if r.Total[0].Totals.AssumedPrice {
		lines = append(lines, "A model has no listed price and got a stand-in; --model names another.")
	}
	if r.Skipped > 0 {
		lines = append(lines, fmt.Sprintf("Left out: %d WebSocket frames or requests to other endpoints than a model's.", r.Skipped))
	}
	return lines
}

func (d Destination) describe() string {
	line := "Simulated " + d.Provider + map[string]string{
		fromPolicy: ", as the route or the host says.",
		fromFlag:   ", as --provider says.",
		fromFormat: ", assumed from the wire format; --provider names another.",
	}[d.From]
	if d.Unnamed {
		line += "\n  No route names it as its provider, so the mesh adds no cache hints."
	}
	return line
}

// Write prints the costs as a table.
func (c TraceCost) Write(w io.Writer) error {
	unit, format := "simulated input cost", "$%.2f"
	if !c.Dollars {
		unit, format = "simulated cost, in input tokens", "%.0f"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%d requests in %d conversations\n\n%-22s\t%s\tagainst 5m\t\n", c.Requests, c.Conversations, "", unit)
	for _, row := range []struct {
		name string
		cost float64
	}{{"always 5m", c.Short}, {"always 1h", c.Long}, {"auto", c.Auto}, {"auto with keep-alive", c.KeepAlive}, {"floor: nothing expires", c.Floor}} {
		relative := 1.0
		if c.Short > 0 {
			relative = row.cost / c.Short
		}
		fmt.Fprintf(table, "%-22s\t"+format+"\t%.3f\t\n", row.name, row.cost, relative)
	}
	fmt.Fprintf(table, "\nKeep-alive made %d reads, wasted ones included.\n", c.Reads)
	return table.Flush()
}
