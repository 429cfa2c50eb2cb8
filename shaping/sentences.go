package shaping

import (
	"iter"
	"strings"
	"unicode/utf8"
)

// sentences yields the sentences of s, trimmed, and whether each is a line of fenced code.
// A line break always ends one.
func sentences(s string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		fenced := false
		for line := range strings.Lines(s) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "```") && !strings.Contains(strings.TrimLeft(line, "`"), "```") {
				fenced = !fenced
				continue
			}
			for line != "" {
				end := len(line)
				if !fenced {
					end = sentenceEnd(line)
				}
				if !yield(line[:end], fenced) {
					return
				}
				line = strings.TrimSpace(line[end:])
			}
		}
	}
}

// sentenceEnd returns the length of the first sentence of a line.
func sentenceEnd(line string) int {
	const closers = "\"')*”’」』）"
	for i := 0; i < len(line); i++ {
		switch line[i] {
		case '`':
			i += strings.IndexByte(line[i+1:], '`') + 1
		case '.', '!', '?':
			rest := strings.TrimLeft(line[i+1:], closers)
			if endsSentence(line[:i+1], rest) {
				return len(line) - len(rest)
			}
		case 0xE3, 0xEF:
			if r, _ := utf8.DecodeRuneInString(line[i:]); r == '。' || r == '！' || r == '？' {
				return len(line) - len(strings.TrimLeft(line[i:], "。！？"+closers))
			}
		}
	}
	return len(line)
}

// endsSentence reports whether the ASCII punctuation that ends before closes a sentence.
func endsSentence(before, after string) bool {
	if after == "" {
		return true
	}
	if after[0] != ' ' && after[0] != '\t' {
		return after[0] >= 0xE4 && after[0] <= 0xE9 && len(before) > 1 && before[len(before)-2] >= utf8.RuneSelf // between Han characters
	}
	if len(before) <= 3 && before[0] >= '0' && before[0] <= '9' {
		return false // the number of a list item
	}
	recent := before[max(0, len(before)-8):]
	switch recent[strings.LastIndexAny(recent, " (")+1:] {
	case "e.g.", "i.e.", "E.g.", "I.e.", "vs.", "cf.", "Mr.", "Mrs.", "Ms.", "Dr.", "approx.", "?", "!", ".":
		return false
	case "etc.":
		return len(after) < 2 || after[1] < 'a' || after[1] > 'z'
	}
	return !strings.HasSuffix(before, "..") || len(after) < 2 || after[1] < 'a' || after[1] > 'z'
}

// A cues value says what the wording of a sentence suggests that it does.
type cues uint8

const (
	cueFinding  cues = 1 << iota // states a cause or a result
	cueDecision                  // concludes, or names a change to make
	cueIntent                    // announces what the writer will do
	cueDoubt                     // asks or hesitates
)

// wordCues returns the cues of an English word.
func wordCues(word string) cues {
	var lower [12]byte
	if len(word) > len(lower) {
		return 0
	}
	for i := range len(word) {
		lower[i] = word[i] | 0x20
	}
	switch string(lower[:len(word)]) {
	case "because", "cause", "caused", "causes", "bug", "issue", "problem", "found", "means", "shows", "turns",
		"fails", "failed", "failing", "passes", "passed", "returns", "raises", "throws", "missing", "wrong",
		"confirms", "confirmed", "error", "broken", "never", "reason":
		return cueFinding
	case "therefore", "thus", "hence", "fix", "solution", "decision", "decided", "conclusion", "answer", "instead",
		"change", "replace", "add", "remove", "rename", "implement", "switch", "use", "update", "revert":
		return cueDecision
	case "let", "ll":
		return cueIntent
	case "hmm", "wait", "maybe", "perhaps", "okay", "ok", "alright":
		return cueDoubt
	}
	return 0
}

// phraseCues returns the cues that no single English word gives, and those of Chinese.
func phraseCues(sentence string, ascii bool) cues {
	var found cues
	add := func(c cues, phrases ...string) {
		for _, phrase := range phrases {
			if strings.Contains(sentence, phrase) {
				found |= c
				return
			}
		}
	}
	add(cueIntent, "I will", "I need to", "I should", "I'm going to", "I am going to", "I want to")
	if strings.HasPrefix(sentence, "So ") || strings.HasPrefix(sentence, "So,") {
		found |= cueDecision
	}
	if strings.HasSuffix(sentence, "?") || strings.HasSuffix(sentence, "？") {
		found |= cueDoubt
	}
	if !ascii {
		add(cueFinding, "发现", "原因", "因为", "由于", "导致", "问题", "说明", "表明", "原来", "错误", "报错", "失败", "缺少", "返回", "根因")
		add(cueDecision, "所以", "因此", "决定", "结论", "综上", "方案", "修复", "改为", "改成", "改用", "修改", "采用", "答案")
		add(cueIntent, "让我", "我先", "我来", "我将", "我要", "我需要", "我现在", "我打算", "接下来", "下一步", "首先", "看看", "看一下")
		add(cueDoubt, "嗯", "等等", "也许", "或许", "好的")
	}
	return found
}
