package agents

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func identifier(random *rand.Rand) string {
	return pick(random, "parse", "flush", "open", "merge", "retry", "scan", "load", "drain") +
		pick(random, "Header", "Queue", "Index", "Batch", "Token", "Shard", "Config", "Lease")
}

// prose returns whole sentences of at least size bytes.
func prose(random *rand.Rand, size int) string {
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "%s %s %s.%s",
			pick(random, "Read", "Check", "Keep", "Test", "Do not change", "Explain"), identifier(random),
			pick(random, "before editing its callers", "when a batch is empty", "under load", "as the \"style\" page says", "in small steps"),
			pick(random, " ", " ", " ", "\n"))
	}
	return strings.TrimSpace(text.String())
}

// source returns whole lines of at least size bytes that look like a file read by a tool: with tabs,
// quotes and backslashes for JSON to escape, and some characters of more than one byte.
func source(random *rand.Rand, size int) string {
	var text strings.Builder
	for line := 1; text.Len() < size; line++ {
		name, n := identifier(random), random.IntN(10000)
		fmt.Fprintf(&text, "%d\t", line)
		switch random.IntN(12) {
		case 0:
			fmt.Fprintf(&text, "// %s：队列为空时直接返回，最多重试 %d 次。\n", name, n)
		case 1, 2:
			fmt.Fprintf(&text, "func (s *Server) %s%d(ctx context.Context, items []Item) error {\n", name, n)
		case 3, 4:
			fmt.Fprintf(&text, "\tif len(items) < %d && s.%s != nil {\n", n, name)
		case 5:
			fmt.Fprintf(&text, "\t\tlog.Printf(\"%s: gave up after %d tries\\n\")\n", name, n)
		case 6, 7:
			fmt.Fprintf(&text, "\t// %s keeps the first %d entries in order, so that a reader can resume.\n", name, n)
		case 8:
			text.WriteString("\t}\n")
		default:
			fmt.Fprintf(&text, "\tresult%d, err := s.%s(ctx, items[:limit], options)\n", n, name)
		}
	}
	return text.String()
}

func toolset(count int) []tool {
	names := []string{"read_file", "search", "list_directory", "run_tests", "edit_file", "show_history"}
	random := rand.New(rand.NewPCG(1, 0))
	tools := make([]tool, count)
	for i := range tools {
		tools[i] = tool{
			name:        names[i%len(names)] + when(i >= len(names), fmt.Sprint("_", i)),
			description: prose(random, 160),
			schema:      `{"type":"object","properties":{"path":{"type":"string"},"limit":{"type":"integer"}},"required":["path"]}`,
		}
	}
	return tools
}
