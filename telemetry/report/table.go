package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// How much of each list a table shows. JSON has all of it.
const (
	tableGroups   = 50
	tableCauses   = 8
	tableLeaks    = 12
	tableRequests = 10
)

// A page is text for a terminal. Whatever is put into it stays text.
type page struct{ bytes.Buffer }

func (p *page) line(format string, args ...any) {
	p.WriteString(terminalText(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) heading(title string) { p.WriteString("\n" + title + "\n") }

func (p *page) table(header string, rows [][]string) {
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "  "+header)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = terminalText(cmp.Or(cell, "-"))
		}
		fmt.Fprintln(w, "  "+strings.Join(row, "\t"))
	}
	w.Flush()
}

// top returns the first n of a list, and a function that says how many are left out.
func top[T any](p *page, list []T, n int) ([]T, func()) {
	return list[:min(len(list), n)], func() {
		if len(list) > n {
			p.line("  and %d more; --format json has them all", len(list)-n)
		}
	}
}

func (r *Report) writeTable(w io.Writer) error {
	var p page
	p.summary(r)
	if r.Total.Requests > 0 {
		p.findings("What to fix first", r.Causes, tableCauses)
		p.groups(r)
	}
	p.findings("Other leaks", r.Leaks, tableLeaks)
	if r.Total.Requests > 0 {
		p.idleGaps(r.Idle)
		p.compactions(r.Compactions)
		p.recent(r.Recent)
	}
	_, err := p.WriteTo(w)
	return err
}

func (p *page) summary(r *Report) {
	t := r.Total
	if r.Simulated {
		p.line("These figures are simulated.")
	}
	if t.Requests == 0 {
		p.line("No model requests in this range. Point an agent at the mesh, or try `prefixmesh demo`.")
	} else {
		p.line("%s from %s to %s UTC", plural(t.Requests, "request"), stamp(r.From), stamp(r.To))
		p.line("Hit ratio  %s (target %s: %s)", percent(t.HitRatio), percent(&r.Target), t.Verdict)
		if t.UnknownUsage > 0 {
			p.line("           leaves out %s with unknown usage", plural(t.UnknownUsage, "request"))
		}
		p.line("Spend      %s", dollars(t.ifPriced(t.Cost)))
		if t.Unpriced > 0 {
			p.line("           leaves out %s with no price", plural(t.Unpriced, "request"))
		}
		p.line("Break tax  %s (%s paid for again, in %s)", dollars(t.ifPriced(t.Tax)), plural(t.TaxTokens, "token"), plural(t.Breaks, "request"))
		p.line("Saving     %s from the mesh's hints and edits", dollars(t.ifPriced(t.Saving)))
	}
	for _, instance := range r.Instances {
		p.line("Policy     %s", strings.TrimSpace(cmp.Or(instance.PolicyHash, "default")+" "+instance.Source))
		if instance.PolicyError != "" {
			p.line("           a newer file was refused: %s", instance.PolicyError)
		}
		if !instance.StoreHealthy {
			p.line("           its store is not answering")
		}
	}
	if r.SkippedLines > 0 {
		p.line("Skipped    %s of the log, cut off or not a request", plural(r.SkippedLines, "line"))
	}
}

func (p *page) findings(title string, findings []Finding, limit int) {
	if len(findings) == 0 {
		return
	}
	p.heading(title)
	shown, more := top(p, findings, limit)
	for i, f := range shown {
		title := f.Title
		if where := cmp.Or(f.Detail, f.At); where != "" {
			title += " (" + where + ")"
		}
		if f.Workload != "" {
			title = f.Workload + ": " + title
		}
		p.line("%3d. %s", i+1, title)
		var facts []string
		note := func(applies bool, fact string) {
			if applies {
				facts = append(facts, fact)
			}
		}
		note(f.Tax > 0, dollars(&f.Tax)+" break tax")
		note(f.Tokens > 0, plural(f.Tokens, "token"))
		note(f.Calls > 0, plural(f.Calls, "call"))
		note(f.Requests > 0, plural(f.Requests, "request"))
		note(f.Owner != "", "owner: "+f.Owner)
		if len(facts) > 0 {
			p.line("     %s", strings.Join(facts, ", "))
		}
		p.line("     Fix: %s", f.Fix)
	}
	more()
}

func (p *page) groups(r *Report) {
	p.heading("By " + r.By)
	shown, more := top(p, r.Groups, tableGroups)
	var rows [][]string
	for _, g := range shown {
		rows = append(rows, []string{
			g.Name, number(g.Requests), percent(g.HitRatio), g.Verdict, g.tokens(g.Input), g.tokens(g.Output), percent(g.ReasoningShare),
			dollars(g.ifPriced(g.Cost)), dollars(g.ifPriced(g.Tax)), dollars(g.ifPriced(g.Saving)),
		})
	}
	p.table(strings.ToUpper(r.By)+"\tREQUESTS\tHIT RATIO\tTARGET\tINPUT\tOUTPUT\tTHINKING\tSPEND\tBREAK TAX\tSAVING", rows)
	more()
}

func (p *page) idleGaps(gaps []IdleGap) {
	var rows [][]string
	for _, gap := range gaps {
		if gap.Requests > 0 {
			rows = append(rows, []string{gap.Label, number(gap.Requests), percent(gap.HitRatio)})
		}
	}
	if len(rows) > 0 {
		p.heading("Hit ratio by idle gap")
		p.table("GAP\tREQUESTS\tHIT RATIO", rows)
	}
}

func (p *page) compactions(requests []Request) {
	var rows [][]string
	for _, r := range requests[:min(len(requests), tableRequests)] {
		b := cmp.Or(r.Break, &Break{})
		var filled, tax *float64
		if r.Input >= 0 {
			filled = ratio(int64(r.Input)+r.Removed, int64(r.Window))
		}
		if r.Cost != nil {
			tax = &b.Tax
		}
		rows = append(rows, []string{stamp(r.Time), r.Workload, number(r.Removed), number(b.TaxTokens), dollars(tax), percent(filled)})
	}
	if len(rows) > 0 {
		p.heading("Recent compactions")
		p.table("TIME\tWORKLOAD\tREMOVED\tPAID AGAIN\tBREAK TAX\tWINDOW USED", rows)
	}
}

func (p *page) recent(requests []Request) {
	var rows [][]string
	for _, r := range requests[:min(len(requests), tableRequests)] {
		prefix := cmp.Or(r.Prefix, r.Bypass)
		if r.Break != nil && r.Break.At != "" {
			prefix += " at " + r.Break.At
		}
		rows = append(rows, []string{
			stamp(r.Time), r.Workload, r.Model, cmp.Or(r.Error, strconv.Itoa(r.Status)),
			number(int64(r.Input)), number(int64(r.CacheRead)), dollars(r.Cost), r.Cache, prefix,
		})
	}
	if len(rows) > 0 {
		p.heading("Recent requests")
		p.table("TIME\tWORKLOAD\tMODEL\tSTATUS\tINPUT\tREAD\tCOST\tCACHE\tPREFIX", rows)
	}
}

// tokens keeps a sum of nothing but unknown counts from reading as zero.
func (t *Totals) tokens(sum int64) string {
	if sum == 0 && t.UnknownUsage > 0 {
		return "unknown"
	}
	return number(sum)
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

func number(n int64) string {
	if n < 0 {
		return "unknown"
	}
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// percent rounds down, so that a ratio just below its target is never shown as equal to it.
func percent(share *float64) string {
	if share == nil {
		return "unknown"
	}
	return fmt.Sprintf("%.1f%%", math.Floor(*share*1000+1e-9)/10)
}

func dollars(amount *float64) string {
	switch {
	case amount == nil:
		return "unknown"
	case *amount < 0:
		return "-" + dollars(new(-*amount))
	case *amount > 0 && *amount < 0.1:
		return fmt.Sprintf("$%.4f", *amount)
	}
	return fmt.Sprintf("$%.2f", *amount)
}
