package telemetry

import "cmp"

// Generates reports whether the request counts towards hit ratios.
func (r *Record) Generates() bool { return r.Purpose == Generate || r.Purpose == "" }

// Failed reports whether the request ended in an error.
func (r *Record) Failed() bool { return r.Error != "" || r.Status >= 400 }

// UnknownUsage says why the request's hit ratio is not known, or is empty if it is.
func (r *Record) UnknownUsage() string {
	switch {
	case r.Tokens.Input.Known() && r.Tokens.CacheRead.Known():
		return ""
	case r.Tokens.Input.Known() && (r.UsageProblem == "" || r.UsageProblem == "absent"):
		return "cache_unreported"
	case r.Failed():
		return "failed"
	}
	return cmp.Or(r.UsageProblem, "absent")
}

// Changed reports whether the client changed what its predecessor had sent, at a cost or not.
func (r *Record) Changed() bool {
	switch r.Prefix {
	case "tools_changed", "system_changed", "history_changed", "compacted", "settings_changed":
		return true
	}
	return false
}
