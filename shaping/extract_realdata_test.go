//go:build realdata

package shaping

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// A block is a piece of real reasoning, with the names in it that later tool calls use.
type block struct {
	text   string
	needed []string
}

var (
	namePattern = regexp.MustCompile(`[A-Za-z_][A-Za-z0-9_]*(?:[./][A-Za-z0-9_]+)*`)
	nameSign    = regexp.MustCompile(`[_./]|[a-z][A-Z]`)
)

func namesIn(text string) []string {
	names := slices.DeleteFunc(namePattern.FindAllString(text, -1), func(name string) bool {
		return len(name) < 4 || !nameSign.MatchString(name)
	})
	slices.Sort(names)
	return slices.Compact(names)
}

func realBlocks(t *testing.T) []block {
	files, err := filepath.Glob(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "conversations", "*.json"))
	require.NoError(t, err)
	var blocks []block
	for _, file := range files {
		body, err := os.ReadFile(file)
		require.NoError(t, err)
		later := ""
		for _, message := range slices.Backward(gjson.GetBytes(body, "messages").Array()) {
			if text := message.Get("reasoning_content").String(); countChars(text) > 240 {
				needed := slices.DeleteFunc(namesIn(text), func(name string) bool { return !strings.Contains(later, name) })
				blocks = append(blocks, block{text, needed})
			}
			for _, arguments := range message.Get("tool_calls.#.function.arguments").Array() {
				later += "\n" + arguments.String()
			}
		}
	}
	require.Len(t, blocks, 328, "PREFIXMESH_DATA must hold the conversations")
	return blocks
}

func TestExtractKeepsNeededNames(t *testing.T) {
	blocks := realBlocks(t)
	measure := func(op string) (names, chars float64) {
		chain := mustParse(t, Reasoning, "["+op+"]")
		var namesKept, namesNeeded, charsKept, charsIn int
		for _, b := range blocks {
			out := chain.Apply(t.Context(), Input{Text: b.text}).Text
			charsKept, charsIn = charsKept+countChars(out), charsIn+countChars(b.text)
			namesNeeded += len(b.needed)
			for _, name := range namesIn(out) {
				if slices.Contains(b.needed, name) {
					namesKept++
				}
			}
		}
		names, chars = 100*float64(namesKept)/float64(namesNeeded), 100*float64(charsKept)/float64(charsIn)
		t.Logf("%-32s keeps %.1f%% of needed names in %.1f%% of the text", op, names, chars)
		return names, chars
	}
	names, chars := measure("{op: extract}")
	assert.GreaterOrEqual(t, names, 40.0)
	assert.LessOrEqual(t, chars, 9.0)

	names, _ = measure("{op: extract, max_chars: 240}")
	for _, cut := range []string{"{op: head, max_chars: 240}", "{op: tail, max_chars: 240}"} {
		cutNames, _ := measure(cut)
		assert.Greater(t, names, cutNames)
	}
}
