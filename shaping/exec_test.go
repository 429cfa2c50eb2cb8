//go:build unix

package shaping

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shell(code, keys string) string {
	return "{op: exec, command: [sh, -c, " + strconv.Quote(code) + ", sh]" + keys + "}"
}

func TestExecProtocol(t *testing.T) {
	const text = `a<"東"> $(echo x)`
	for op, want := range map[string]Result{
		shell(`read -r line && printf 'got %s' "$line"`, ""): {
			Text: `got {"text":"a<\"東\"> $(echo x)","kind":"toolResult","meta":{"tool":"bash","isError":false},"op":"exec","protocol":1}`},
		shell("cat", ""):                                   {Text: text},
		shell("tr a b", ", protocol: text"):                {Text: "b" + text[1:]},
		shell("cat", ", protocol: lines"):                  {Text: "toolResult\n" + text},
		shell(`printf '%s' "$#$1"`, ", protocol: argv"):    {Text: "1" + text},
		shell(`echo '{"text": " kept "}'`, ""):             {Text: " kept "},
		shell(`echo '{"text": null}'`, ""):                 {},
		shell(`echo ' {"other": 1} '`, ""):                 {Text: `{"other": 1}`},
		shell("pwd", ", cwd: /"):                           {Text: "/"},
		shell("echo", ""):                                  failed("exec", "empty_output", text),
		shell("echo partial; exit 3", ""):                  failed("exec", "exit_status", text),
		shell("yes", ""):                                   failed("exec", "output_too_large", text),
		shell("echo partial; sleep 60 &", ""):              failed("exec", "output_left_open", text),
		shell(`printf '%s' '{"text":"\ud83d"}'`, ""):       failed("exec", "invalid_utf8", text),
		shell("echo x", ", env_files: {A: /no/such/file}"): failed("exec", "missing_secret", text),
		"{op: exec, command: [/no/such/program]}":          failed("exec", "cannot_start", text),
	} {
		assert.Equal(t, want, apply(t, op, text), op)
	}
	assert.Equal(t, Result{Text: "x"}, apply(t, shell("echo x", ""), strings.Repeat("a", 1<<20)), "input need not be read")
}

func TestTextNeverBecomesAnOption(t *testing.T) {
	assert.Equal(t, []string{"a", " -rf"}, withText([]string{"a"}, "-rf"))
	assert.Equal(t, []string{"a", "--in=-rf", "--", "-rf"}, withText([]string{"a", "--in={text}", "--", "{text}"}, "-rf"))
}

func TestChildSeesOnlyItsOwnSecrets(t *testing.T) {
	t.Setenv("OURS", "ours")
	t.Setenv("PASSED", "passed")
	file := filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(file, []byte("filed\n"), 0o600))
	op := shell(`echo "$OURS,$PASSED,$FILED,$SET"`, ", pass_env: [PASSED], env: {SET: 1}, env_files: {FILED: "+file+"}")
	assert.Equal(t, ",passed,filed,1", apply(t, op, "a").Text)
}

func TestTimeoutEndsTheProcessGroup(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	var wg sync.WaitGroup
	wg.Go(func() {
		assert.Equal(t, failed("exec", "timeout", "a"), apply(t, shell("(echo up; sleep 20; echo survived) >pipe & wait", ", timeout: 1s, cwd: "+dir), "a"))
	})
	pipe, err := os.Open(filepath.Join(dir, "pipe"))
	require.NoError(t, err)
	defer pipe.Close()
	written, err := io.ReadAll(pipe) // It ends when the last grandchild does.
	require.NoError(t, err)
	assert.Equal(t, "up\n", string(written))
	wg.Wait()
}

func TestConcurrencyIsBounded(t *testing.T) {
	chain := mustParse(t, Reasoning, "["+shell("mkdir lock && sleep 0.02 && rmdir lock && echo alone", ", concurrency: 1, cwd: "+t.TempDir())+"]")
	var wg sync.WaitGroup
	for range 5 {
		wg.Go(func() { assert.Equal(t, Result{Text: "alone"}, chain.Apply(t.Context(), Input{Text: "a"})) })
	}
	wg.Wait()
}
