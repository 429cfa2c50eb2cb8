package shaping

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

const loneSurrogate = "\xed\xa0\xbd"

func TestPureOps(t *testing.T) {
	long := strings.Repeat("0123456789", 20)
	for _, c := range []struct{ ops, in, want string }{
		{"{op: keep}", "a", "a"},
		{"{op: drop}, {op: regex, pattern: '^', template: x}", "a", ""},
		{"{op: stub}", long, "[200 characters omitted]"},
		{"{op: stub}", "short", "short"},
		{"{op: stub, template: '{chars}/{chars}'}", "一二三四", "4/4"},
		{"{op: head, max_chars: 6}, {op: tail, max_chars: 3}, {op: truncate, max_chars: 30}", "一二三四五六七八九十", "四五六"},
		{"{op: truncate, max_chars: 40}", long, "012\n[... 194 characters omitted ...]\n789"},
		{"{op: truncate, max_chars: 5}", long, "01…89"},
		{"{op: truncate, max_chars: 200}", long, long},
		{"{op: first_lines, max_lines: 2}", "a\r\nb\r\nc", "a\r\nb"},
		{"{op: first_lines, max_lines: 2}", "a\nb\n", "a\nb\n"},
		{"{op: json_field, field: a.1}", `{"a":[0,"x\n\ud83d"]}`, "x\n" + loneSurrogate},
		{"{op: json_field, field: a}", `{"a":{"n":1.0e3}}`, `{"n":1.0e3}`},
		{"{op: json_field, field: b}", `{"a":1}`, `{"a":1}`},
		{"{op: json_field, field: a}", `Error: {"a":1}`, `Error: {"a":1}`},
		{`{op: regex, pattern: 'id=(\d+)', template: '#$1'}`, "id=1 id=2", "#1 #2"},
		{`{op: regex, pattern: 'id=(\d+)', template: '#$1', all: false}`, "x id=1 id=2", "x #1 id=2"},
		{"{op: squeeze}", "\x1b[1;31mred\x1b(B\x1b[m \x1b]8;;http://a.test\x1b\\link\x1b]8;;\a", "red link"},
		{"{op: squeeze}", "10%\r50%\r100%\r\nnext\r\n1\x1b[2K\x1b[1G2", "100%\r\nnext\r\n2"},
		{"{op: squeeze}", "a\n" + strings.Repeat("retrying\n", 50) + "b", "a\nretrying\n[previous line repeated 49 more times]\nb"},
		{"{op: squeeze}", strings.Repeat("retrying\n", 49) + "retrying", "retrying\n[previous line repeated 49 more times]"},
		{"{op: squeeze}", "}\n}\n}\n\n\n", "}\n}\n}\n\n\n"},
		{"{op: squeeze}", "{\n  \"city\": \"東京\",\n  \"expr\": \"a<b && c\", \"n\": 1.50\n}", `{"city":"東京","expr":"a<b && c","n":1.50}`},
		{"{op: squeeze, json: false}", "[ 1 ]", "[ 1 ]"},
	} {
		assert.Equal(t, Result{Text: c.want}, apply(t, c.ops, c.in), c.ops)
	}
}

func TestCutsFallBetweenCharacters(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []string{"a", "é", "東", "🚀", loneSurrogate, " ", ". ", "。", "\n", "`"}
	for range 2000 {
		var chars []string
		for range random.IntN(120) {
			chars = append(chars, alphabet[random.IntN(5)])
		}
		text, n := strings.Join(chars, ""), 1+random.IntN(100)
		kept := min(n, len(chars))
		require.Equal(t, len(chars), countChars(text))
		require.Equal(t, strings.Join(chars[:kept], ""), head(text, n))
		require.Equal(t, strings.Join(chars[len(chars)-kept:], ""), tail(text, n))

		for i := range chars {
			chars[i] = alphabet[random.IntN(len(alphabet))]
		}
		text = strings.Join(chars, "")
		for _, out := range []string{truncate(text, n), extract(text, n)} {
			require.LessOrEqual(t, countChars(out), n)
			require.Equal(t, out, dropFragments(out, text))
		}
	}
}

func TestToolArgumentsStayValid(t *testing.T) {
	for _, c := range []struct{ ops, in, want string }{
		{"{op: head, max_chars: 4}", `{ "a long key" : "a<b&東京", "n": 1.0e3, "l": ["\u0061\/", {"z":"\"\\\n\ud83d\ude80x"}] }`,
			`{ "a long key" : "a<b&", "n": 1.0e3, "l": ["\u0061\/", {"z":"\"\\\n🚀"}] }`},
		{"{op: head, max_chars: 3}", `{"a":"\ud83d\u0001\\\\","b":"\\"}`, `{"a":"\ud83d\u0001\\","b":"\\"}`},
		{"{op: stub}", `{"path":"a.txt","body":"` + strings.Repeat("x", 3000) + `"}`, `{"path":"a.txt","body":"[3000 characters omitted]"}`},
		{"{op: drop}", `{"a":1}`, `{}`},
		{"{op: regex, pattern: .+}", `{"a":"b"}`, `{"a":""}`},
		{`{op: script, code: "def shape(text): return text[:3]"}`, `{"a":"b"}`, `{"a":"b"}`},
	} {
		assert.Equal(t, c.want, mustParse(t, ToolArgs, "["+c.ops+"]").Apply(t.Context(), Input{Text: c.in, Kind: ToolArgs}).Text, c.ops)
	}
}

func TestOnlyTextsThatNoOpCanChangeAreSpared(t *testing.T) {
	for rule, largest := range map[string]int{
		"[{op: truncate, max_chars: 50}, {op: head, max_chars: 20}]": 20,
		"[{op: extract, max_chars: 30}, {op: tail, max_chars: 40}]":  30,
		"[{op: truncate, max_chars: 50}, {op: redact}]":              0,
		"{min_chars: 9, ops: [{op: drop}]}":                          8,
	} {
		chain, text := mustParse(t, ToolResult, rule), strings.Repeat("x", largest)
		assert.Equal(t, []bool{true, false}, []bool{chain.Spares(largest), chain.Spares(largest + 1)}, rule)
		assert.Equal(t, text, chain.Apply(t.Context(), Input{Text: text, Kind: ToolResult}).Text, rule)
	}
}

func FuzzPureOps(f *testing.F) {
	f.Add("Let me see. `a.b` fails!\n```\nx\n```\n\x1b[1m\r\x1b]\"\\ token=abcdefg1 ://a:b@c 东。")
	f.Add(`{"a":["\ud83d\\", 1]}`)
	var chains []*Chain
	for _, op := range []string{"stub", "truncate, max_chars: 9", "extract, max_chars: 20", "first_lines", "json_field, field: a", "squeeze", "redact"} {
		chains = append(chains, mustParse(f, ToolArgs, "[{op: "+op+"}]"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, chain := range chains {
			for _, in := range []string{text, `{"k":` + jsonspan.Quote(text) + `}`} {
				out := chain.Apply(t.Context(), Input{Text: in, Kind: ToolArgs}).Text
				require.True(t, json.Valid([]byte(out)) || !json.Valid([]byte(in)), out)
			}
		}
	})
}

func TestRedact(t *testing.T) {
	filler := func(n int) string { return strings.Repeat("X7", n/2) }
	pem := "-----BEGIN RSA PRIVATE KEY-----"
	for _, c := range []struct{ before, secret, after string }{
		{"key ", "sk-ant-api03-" + filler(40), "."},
		{`"a\n`, "sk-" + filler(32), `"`},
		{"\x1b[32m", "ghp_" + filler(36), "\x1b[0m"},
		{"\n-", "AKIA" + filler(16), "\n"},
		{"", "AIza" + filler(36), ""},
		{"密钥", "xoxb-" + filler(20), "。"},
		{"", "eyJ" + filler(20) + ".eyJ" + filler(20) + "." + filler(20), " "},
		{pem, "\n     2\t" + filler(64) + "\n     3\tAB==\n", "-----END RSA PRIVATE KEY-----"},
		{pem, "\n" + filler(64) + "\n" + filler(64), "\n(cut here)"},
		{"postgres://app:", "p@ss", "@db.test/app"},
		{"Authorization: Bearer ", filler(30), "\r\n"},
		{"export DB_PASSWORD=", "correcthorse", "\n"},
		{"AWS_SECRET_ACCESS_KEY = ", "a/b+" + filler(36), ""},
		{`{"password": "`, "hunter2hunter2", `"}`},
		{"OPENAI_API_KEY=", "sk-" + filler(40), ""},
	} {
		want := Result{Text: c.before + "[REDACTED]" + c.after, Redacted: true}
		assert.Equal(t, want, apply(t, "{op: redact}", c.before+c.secret+c.after))
		assert.Equal(t, Result{Text: want.Text}, apply(t, "{op: redact}", want.Text))
	}
	for _, harmless := range []string{
		"task-queue-worker-for-the-nightly-build", "token = lexer.next_token2()", "password: required",
		"API_KEY=$FROM_THE_VAULT", "http://localhost:8080/a@b", "postgres://app:${PASSWORD}@db", "max_tokens: 10000000",
		"if line == '" + pem + "':\n    parse()", "commit 3c463ec3c463ec3c463ec3c463ec3c463ec3c463",
	} {
		assert.Equal(t, Result{Text: harmless}, apply(t, "{op: redact}", harmless))
	}
	own := `{op: redact, builtin: false, replacement: '$1', patterns: ['ACME-\d+', 'pin (?P<secret>\d+)']}`
	assert.Equal(t, "$1, pin $1, Bearer "+filler(30), apply(t, own, "ACME-12, pin 34, Bearer "+filler(30)).Text)
}

func TestExtract(t *testing.T) {
	for name, c := range map[string]struct {
		budget   int
		in, want string
	}{
		"findings and the decision, not narration": {130,
			"Let me look at the code first. Okay. The crash happens because `a != b` is never checked in load_config. " +
				"I need to think about this some more. Hmm, what else? I'll add the check there.",
			"The crash happens because `a != b` is never checked in load_config. I'll add the check there."},
		"Chinese": {40,
			"我先看一下这个文件。嗯，再想想。发现超时是因为连接池没有释放。让我再看看别的地方有没有类似的写法。所以改用连接复用。",
			"发现超时是因为连接池没有释放。所以改用连接复用。"},
		"abbreviations, versions and list numbers end nothing": {60,
			"Let me go through all of this with some care.\n1. It fails on v1.2, e.g. in pkg/a.go. Let me see.",
			"1. It fails on v1.2, e.g. in pkg/a.go."},
		"a repeated sentence is kept once": {100, strings.Repeat("The build fails in the linker. ", 10), "The build fails in the linker."},
		"a short text is left alone":       {100, "Let me check a != b first.\n", "Let me check a != b first.\n"},
		"a huge text is read at both ends": {100,
			"The cause is a_b.go.\n" + strings.Repeat("Let me look at all of this once more.\n", 60000) + "So revert it.", "The cause is a_b.go. So revert it."},
		"no sentence fits": {20, "one two three four five six seven", "one two three four"},
	} {
		assert.Equal(t, c.want, extract(c.in, c.budget), name)
	}
}
