package shaping

import (
	"encoding/json"
	"regexp"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

func jsonFieldOp(p *params) step {
	path := p.requiredText("field")
	return step{silent: true, edit: func(s string) string {
		if !json.Valid([]byte(s)) {
			return s
		}
		field := gjson.Get(s, path)
		if !field.Exists() {
			return s
		}
		return jsonText(field)
	}}
}

// jsonText returns the content of a string, or the JSON of any other value, from a valid document.
func jsonText(value gjson.Result) string {
	if value.Type == gjson.String && json.Valid([]byte(value.Raw)) {
		return jsonspan.UnquoteString(value.Raw)
	}
	return value.Raw
}

func regexOp(p *params) step {
	re := p.compile("pattern", p.requiredText("pattern"))
	template, all := p.text("template", ""), p.flag("all", true)
	if re == nil {
		return step{}
	}
	// Go expands an unknown group to nothing, and reads $1x as the group named 1x.
	for _, ref := range regexp.MustCompile(`\$(?:\$|\{(\w+)\}|(\w+))`).FindAllStringSubmatch(template, -1) {
		name := ref[1] + ref[2]
		if n, err := strconv.Atoi(name); name != "" && re.SubexpIndex(name) < 0 && (err != nil || n > re.NumSubexp()) {
			p.fail("template", "the pattern has no group %q (write ${1} before a letter, and $$ for a dollar sign)", name)
		}
	}
	return step{edit: func(s string) string {
		if all {
			return re.ReplaceAllString(s, template)
		}
		at := re.FindStringSubmatchIndex(s)
		if at == nil {
			return s
		}
		return s[:at[0]] + string(re.ExpandString(nil, template, s, at)) + s[at[1]:]
	}}
}

// compile returns nil after recording why the pattern is invalid.
func (p *params) compile(key, pattern string) *regexp.Regexp {
	re, err := regexp.Compile(pattern)
	if err != nil {
		p.fail(key, "%s: %v", key, err)
	}
	return re
}
