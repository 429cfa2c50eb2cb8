package shaping

import (
	"slices"
	"strings"
)

// harms lists what the chain is known to do to agents when it shapes texts of this kind.
func (c *Chain) harms(kind Kind) []string {
	var warnings []string
	// warn adds a warning that names the first op for which is holds.
	warn := func(is func(step) bool, text string) {
		if i := slices.IndexFunc(c.steps, is); i >= 0 {
			warnings = append(warnings, c.steps[i].name+" "+text)
		}
	}
	lossy := func(s step) bool { return s.name != "keep" && !s.redacts }
	switch kind {
	case ToolArgs:
		warn(func(s step) bool { return s.name != "keep" },
			"edits tool arguments: models imitate their past calls, and have written cut text and markers into real files")
	case ToolResult:
		if c.takesReads() {
			warn(lossy, "can change file reads and searches: agents fetch them again, and some clients answer a second read "+
				"only with \"unchanged\", so the text is gone for good; narrow the rule with tools or exclude_tools")
		}
		warn(func(s step) bool { return s.silent },
			"cuts tool results without saying so, and a cut listing looks complete; truncate says what it left out")
	case Reasoning:
		warn(func(s step) bool { return s.name == "drop" },
			"leaves a placeholder, since providers need reasoning sent back, and models copy placeholders into new reasoning")
		fallthrough
	default:
		warn(func(s step) bool { return s.marks },
			"leaves a marker in text that the model wrote, and models copy such markers into what they write next")
	}
	return warnings
}

// takesReads guesses from the filters' names whether the rule covers a tool that reads files.
func (c *Chain) takesReads() bool {
	looksLikeRead := func(name string) bool {
		return slices.ContainsFunc([]string{"read", "view", "grep", "glob", "search"}, func(word string) bool {
			return strings.Contains(strings.ToLower(name), word)
		})
	}
	if slices.ContainsFunc(c.tools, looksLikeRead) {
		return true
	}
	return !slices.ContainsFunc(c.excludeTools, looksLikeRead) && slices.ContainsFunc([]string{"Read", "read", "read_file"}, c.takesTool)
}
