package dialect

import (
	"bytes"

	"github.com/zeebo/xxh3"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

var (
	roleName    = jsonspan.HashOfString(`"role"`)
	contentName = jsonspan.HashOfString(`"content"`)
	userRole    = jsonspan.HashOfString(`"user"`)
)

// messageIdentity gives a bare string the identity of the user message that it stands for.
func messageIdentity(text jsonspan.Value) jsonspan.Hash {
	return roleName.Then(userRole).With(contentName.Then(contentIdentity(text, nil)))
}

// contentIdentity fingerprints a string or an array of blocks, less the blocks at the rising indexes in skip.
func contentIdentity(content jsonspan.Value, skip []int32) jsonspan.Hash {
	var identity jsonspan.Hash
	if !content.IsArray() {
		return identity.Then(content.Hash())
	}
	index := int32(0)
	for block := range content.Children() {
		if len(skip) > 0 && skip[0] == index {
			skip = skip[1:]
		} else if !block.Get("cachePoint").Exists() {
			identity = identity.Then(blockIdentity(block))
		}
		index++
	}
	return identity
}

// blockIdentity gives a block that is only text the identity of that text. The order of a block's
// own keys does not count, but the order of those inside it, such as a call's arguments, does.
func blockIdentity(block jsonspan.Value) jsonspan.Hash {
	if !block.IsObject() {
		return block.Hash()
	}
	var identity, text jsonspan.Hash
	onlyText := true
	for member := range block.Children() {
		value := member.Hash()
		switch name := member.Name(); {
		case isMarkerName(name) || !member.Exists():
			continue
		case string(name) == "text":
			text = value
		case string(name) == "type":
			onlyText = onlyText && bytes.HasSuffix(member.Text(), []byte("text"))
		case string(name) == "content":
			value, onlyText = contentIdentity(member, nil), false
		default:
			onlyText = onlyText && !member.Filled()
		}
		identity = identity.With(member.NameHash().Then(value))
	}
	if onlyText && text != (jsonspan.Hash{}) {
		return text
	}
	return identity
}

var calendarWords = func() map[string]bool {
	words := map[string]bool{"AM": true, "PM": true}
	for word := range bytes.FieldsSeq([]byte(`Monday Tuesday Wednesday Thursday Friday Saturday Sunday
		January February March April May June July August September October November December`)) {
		words[string(word)], words[string(word[:3])] = true, true
	}
	return words
}()

// steadyHash fingerprints the words of an element, less its markers and any word that may be part
// of a date, a time or an id.
func steadyHash(raw []byte, markers []Marker) uint32 {
	var hash uint64
	for i := 0; i < len(raw); i++ {
		if len(markers) > 0 && i >= int(markers[0].Member.Start) {
			i, markers = max(i, int(markers[0].Member.End)-1), markers[1:]
			continue
		}
		start, class := i, wordByte[raw[i]]
		if raw[i] == '\\' {
			i++
		}
		if class == 0 {
			continue
		}
		for ; i+1 < len(raw) && wordByte[raw[i+1]] != 0; i++ {
			class |= wordByte[raw[i+1]]
		}
		word := raw[start : i+1]
		isHex := class&notHex == 0 && len(word) >= 4
		// Short names of days and months, in any language, stand just before a number.
		isCalendar := word[0] < 'a' && len(word) <= 9 &&
			(calendarWords[string(word)] || len(word) == 3 && bytes.ContainsAny(raw[i:min(i+7, len(raw))], "0123456789"))
		if class&digit == 0 && !isHex && !isCalendar {
			hash = hash*31 + xxh3.Hash(word)
		}
	}
	return uint32(hash)
}

const (
	hexLetter = 1 << iota
	notHex
	digit
)

var wordByte = func() (classes [256]uint8) {
	for c := range classes {
		switch lower := c | 0x20; {
		case c >= '0' && c <= '9':
			classes[c] = digit
		case c >= 0x80 || lower > 'f' && lower <= 'z':
			classes[c] = notHex
		case lower >= 'a' && lower <= 'f':
			classes[c] = hexLetter
		}
	}
	return classes
}()
