package prefixmesh_test

import (
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

var writeLedger = flag.String("write-ledger", "", "write the store of TestEveryReleasedLedgerStillReplays to this file, for a new format version")

// Each file is a store as a released format left it, and the hash of what that release sent for the
// last of these requests. Neither the files nor the requests may ever change.
func TestEveryReleasedLedgerStillReplays(t *testing.T) {
	const turns = `{"role":"assistant","content":[{"type":"text","text":"Let me look at the \u00e9 file first."},` +
		`{"type":"tool_use","id":"t%d","name":"read","input":{"path":"a long path","n":[1,{"b":null}]}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"t%[1]d","content":"a long result\n"}]}`
	body := func(head string, steps int) string {
		messages := `{"role":"user","content":"Go."}`
		for i := range steps {
			messages += "," + fmt.Sprintf(turns, i)
		}
		return `{"model":"m",` + head + `,"messages":[` + messages + `]}`
	}
	const (
		monday  = `"tools":[{"name":"read"},{"name":"grep"}],"system":"Today is Monday."`
		tuesday = `"tools":[{"name":"grep"},{"name":"read"}],"system":"Today is Tuesday."`
	)
	last := func(r *rig) string {
		o := r.post(messagesPath, body(tuesday, 2), "x-team", "a")
		require.Equal(t, []string{"tools", "system"}, o.Stabilized)
		require.Equal(t, 6, o.Shaped+o.Replayed)
		return fmt.Sprintf("%x", jsonspan.HashOfString(o.Upstream).Bytes())
	}

	if *writeLedger != "" {
		const cut = "[{op: head, max_chars: 5}]"
		r := newRig(t, "generic", holdEverything, "request: {defaults: {top_k: 3}, first_turn: {instruction: Plan.}}",
			"shape: {tool_result: "+cut+", tool_args: "+cut+", assistant_text: "+cut+"}").acceptAll()
		r.post(messagesPath, body(monday, 0), "x-team", "a")
		r.post(messagesPath, body(monday, 1), "x-team", "a")
		sent := last(r)
		var lines []string
		for key, value := range r.store.written.Range {
			lines = append(lines, fmt.Sprintf("%x %x\n", key, value))
		}
		slices.Sort(lines)
		require.NoError(t, os.WriteFile(*writeLedger, []byte(sent+"\n"+strings.Join(lines, "")), 0o600))
	}

	for _, file := range []string{"testdata/ledger-v1.txt"} {
		stored, err := os.ReadFile(file)
		require.NoError(t, err)
		fields := strings.Fields(string(stored))
		r := newRig(t, "generic").acceptAll()
		for record := range slices.Chunk(fields[1:], 2) {
			key, _ := hex.DecodeString(record[0])
			value, _ := hex.DecodeString(record[1])
			_, err := r.store.Apply(t.Context(), []guard.Write{{Op: guard.Replace, Key: guard.Key(key), Value: value}})
			require.NoError(t, err)
		}
		r.crash()
		assert.Equal(t, fields[0], last(r), file)
	}
}

func TestLedgerOfANewerFormatIsNotGuessedAt(t *testing.T) {
	r := shaped(t)
	for key, value := range r.store.written.Range {
		newer := append([]byte{2}, value.([]byte)[1:]...)
		_, err := r.store.Store.Apply(t.Context(), []guard.Write{{Op: guard.Replace, Key: key.(guard.Key), Value: newer}})
		require.NoError(t, err)
	}
	r.crash()
	assert.Equal(t, 503, r.post(messagesPath, request(loop("a", "b"))).Status)
}
