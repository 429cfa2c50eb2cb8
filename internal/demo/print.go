package demo

import (
	"fmt"
	"io"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/replay"
)

// Total returns the sum of the rows.
func (r *Result) Total() Row {
	total := Row{Name: "total"}
	for _, row := range r.Rows {
		total.Direct.Add(row.Direct)
		total.Mesh.Add(row.Mesh)
	}
	return total
}

// Write prints the result within 80 columns.
func (r *Result) Write(w io.Writer) error {
	const columns = "%-14s %9s %7s %10s %5s %11s %8s %9s\n"
	var b strings.Builder
	total := r.Total()
	fmt.Fprintf(&b, "%d generated agents send %d requests over %.0f minutes to simulated providers:\n", len(r.Rows), total.Direct.Requests, r.Length.Minutes())
	b.WriteString("once directly, and once through prefixmesh.\n\n")
	fmt.Fprintf(&b, "%-14s %17s %16s %20s\n", "", "cache hit ratio", "prefix breaks", "simulated cost")
	fmt.Fprintf(&b, columns, "agent", "direct", "mesh", "direct", "mesh", "direct", "mesh", "change")
	line := func(row Row) {
		direct, mesh := row.Direct.Cost+row.Direct.OutputCost, row.Mesh.Cost+row.Mesh.OutputCost
		fmt.Fprintf(&b, columns, row.Name, replay.Percent(row.Direct.HitRatio()), replay.Percent(row.Mesh.HitRatio()),
			fmt.Sprint(row.Direct.ClientBreaks), fmt.Sprint(row.Mesh.ClientBreaks+row.Mesh.MeshBreaks),
			fmt.Sprintf("$%.2f", direct), fmt.Sprintf("$%.2f", mesh), fmt.Sprintf("%+.0f%%", 100*(mesh/direct-1)))
	}
	rule := strings.Repeat("-", 80) + "\n"
	b.WriteString(rule)
	for _, row := range r.Rows {
		line(row)
	}
	b.WriteString(rule)
	line(total)

	const story = "%-17s %-30s %s\n"
	fmt.Fprintf(&b, "\n"+story, "agent", "its habit", "the mesh")
	for _, w := range workloads() {
		fmt.Fprintf(&b, story, w.name, w.habit, w.remedy)
	}
	b.WriteString("* asked for in the policy. By default, nothing that a model reads is changed.\n\n")
	fmt.Fprintf(&b, "In mid-conversation, the policy changed (minute %.0f) and the mesh restarted\n(minute %.0f). Breaks caused by the mesh: %d. Requests rejected: %d.\n",
		policyChangeAt.Minutes(), restartAt.Minutes(), total.Mesh.MeshBreaks, total.Mesh.Rejected)
	_, err := io.WriteString(w, b.String())
	return err
}
