package jsonspan

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func scan(t *testing.T, text string) Value {
	v, err := new(Scanner).Scan([]byte(text))
	require.NoError(t, err)
	return v
}

func TestHashesIgnoreSpellingAndOnlyTheLooseOneKeyOrder(t *testing.T) {
	plain := scan(t, `{"a":[1,"é/\n🚀\u0001"],"b":{"c":null,"d":true}}`)
	spelled := scan(t, "{ \"\\u0061\" : [ 1 ,\r\n\"\\u00E9\\/\\u000a\\ud83d\\ude80\\u0001\" ],\t\"b\":{\"c\":null,\"d\":true} }")
	reordered := scan(t, `{"a":[1,"é/\n🚀\u0001"],"b":{"d":true,"c":null}}`)
	assert.Equal(t, plain.Hash(), spelled.Hash())
	assert.NotEqual(t, plain.Hash(), reordered.Hash())
	assert.Equal(t, plain.LooseHash(), reordered.LooseHash())
	assert.NotEqual(t, scan(t, `[1,2]`).LooseHash(), scan(t, `[2,1]`).LooseHash())
	assert.NotEqual(t, scan(t, `{"a":1,"b":2}`).LooseHash(), scan(t, `{"a":2,"b":1}`).LooseHash())
}

func TestTrimEndKnowsEscapes(t *testing.T) {
	for text, want := range map[string]string{`a \n \t`: "a", "a  ": "a", `a\\n`: `a\\n`, `a\\\n`: `a\\`, `\r\n`: "", "a\u3000": "a", "rain": "rain"} {
		assert.Equal(t, want, string(TrimEnd([]byte(text))), text)
	}
}

func TestRemoveTakesOneComma(t *testing.T) {
	for text, want := range map[string]string{`[X]`: `[]`, `[X , 1]`: `[ 1]`, "[1,\n X ]": `[1 ]`} {
		at := int32(strings.Index(text, "X"))
		assert.Equal(t, want, string(*Splice([]byte(text), []Edit{Remove([]byte(text), Span{at, at + 1})})))
	}
}

func TestReaderMakesEditsAtAnyReadSize(t *testing.T) {
	data, edits := []byte("0123456789"), []Edit{Insert(10, "end"), {Span{2, 5}, "x"}, Insert(2, "["), Insert(5, "]"), Insert(5, "!"), {Span{7, 8}, ""}}
	const want = "01[x]!5689end"
	assert.Equal(t, want, string(*Splice(data, edits)))
	assert.NoError(t, iotest.TestReader(&Reader{Data: data, Edits: edits}, []byte(want)))
}

func FuzzScanAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+3,true,false,null,{}],"b":"\ud83d\ude80\ud83d \"\\"}`, `"0123456789\u00e9 long enough\n"`,
		`[1,]`, `{"a":1,}`, `01`, `1.`, `-`, `"\x"`, "\"\t\"", `"\u12g4"`, `tru`, `"a`, `{"a" 1}`, "\"\xff\xed\xa0\x80\"",
	} {
		f.Add([]byte(seed))
	}
	// Escapes at every offset of the words that the scanner reads.
	random, pieces := rand.New(rand.NewPCG(1, 1)), []string{`\n`, `\t`, `\"`, `\\`, `\r`, `\/`, `\u00e9`, "n", "t", "abc", "\xdc\xa2", `\`, `"`, "\x1f"}
	for range 3000 {
		text := `"`
		for range random.IntN(24) {
			text += pieces[random.IntN(len(pieces)-3*min(random.IntN(8), 1))]
		}
		f.Add([]byte(text + `"` + strings.Repeat(" ", random.IntN(9))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[SkipSpace(data, 0):]
		v, err := new(Scanner).Scan(data)
		if errors.Is(err, ErrTooComplex) {
			return
		}
		whole := err == nil && SkipSpace(data, v.Span().Len()) == len(data)
		require.Equal(t, json.Valid(data), whole)
		if !whole || !v.IsString() || !utf8.Valid(data) {
			return
		}
		text := Unquote(v.Raw())
		assert.Equal(t, v.Hash(), scan(t, Quote(text)).Hash())
		if utf8.ValidString(text) {
			var want string
			require.NoError(t, json.Unmarshal(data, &want))
			assert.Equal(t, want, text)
		}
	})
}
