package probe

import (
	"fmt"
	"io"
	"strings"
)

// Write prints the usage of each request, and what it means.
func (r *Result) Write(w io.Writer) error {
	const columns = "%-9s %8v %8v %11v %12v\n"
	var table, verdicts strings.Builder
	fmt.Fprintf(&table, columns, "", "request", "input", "cache read", "cache write")
	for i, trial := range []Trial{r.Implicit, r.Explicit} {
		kind := [...]string{"implicit", "explicit"}[i]
		for n, round := range trial.Rounds {
			fmt.Fprintf(&table, columns, kind, n+1, spell(round.Input), spell(round.CacheRead), spell(round.CacheWrite))
		}
		fmt.Fprintf(&verdicts, "%-12s %s\n", kind+":", trial.describe())
	}
	_, err := fmt.Fprintf(w, "%s\n%s%-12s %s\n", &table, &verdicts, "break-even:", r.advice())
	return err
}

func spell(count *int64) any {
	if count == nil {
		return "unknown"
	}
	return *count
}

func (t Trial) describe() string {
	switch t.Verdict {
	case Works:
		return fmt.Sprintf("works; %.1f%% of a repeated prompt was read from the cache", 100*t.share())
	case NoCache:
		return "nothing was read from the cache"
	case Ignored:
		return "the marker is accepted and ignored; the implicit cache answered"
	case Rejected:
		return fmt.Sprintf("the marker is rejected: %q", t.Message)
	}
	return "unknown; the responses report no cached tokens"
}

func (r *Result) advice() string {
	rates := fmt.Sprintf("\n%13sat %s rates: write %v, read %v", "", map[bool]string{true: "assumed", false: "listed"}[r.Rates.Assumed], r.Rates.Write, r.Rates.Read)
	if r.Implicit.Verdict == Works {
		rates += fmt.Sprintf(", implicit read %v", r.Rates.ImplicitRead)
	}
	switch {
	case r.BreakEven != nil:
		return fmt.Sprintf("markers cost less from request %d on one prefix,%s", *r.BreakEven, rates)
	case r.Explicit.Verdict == Unknown || r.Implicit.Verdict == Unknown:
		return "unknown"
	case r.Explicit.Verdict == Works:
		return "none; markers save nothing over the implicit cache," + rates
	case r.Implicit.Verdict == Works:
		return "none; leave caching to the provider"
	}
	return "none; if the model's minimum is higher, try more --tokens"
}
