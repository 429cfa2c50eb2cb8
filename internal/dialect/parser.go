package dialect

import (
	"errors"
	"math/rand/v2"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/recent"
)

const (
	maxElements = 200_000
	maxFields   = 1024
)

// ErrShape means that a body is JSON, but not a request in the dialect of its path.
var ErrShape = errors.New("not a request in this dialect")

// A Parser reads request bodies. Nearly all of a request repeats the one before, so it recognises
// known elements by hash and scans only the rest. It is safe for concurrent use.
type Parser struct {
	seed  uint64
	known *recent.Cache[uint64, *Element]
	pool  sync.Pool
}

// NewParser returns a Parser that remembers elements in about limit bytes.
func NewParser(limit int) *Parser {
	return &Parser{seed: rand.Uint64(), known: recent.New[uint64, *Element](limit)}
}

// Parse reads a body, which must not change until the Request is released. What is known is kept
// apart by tenant, since the hash that recognises it is not proof against forgery.
func (p *Parser) Parse(d *Dialect, tenant string, body []byte) (*Request, error) {
	r, ok := p.pool.Get().(*Request)
	if !ok {
		r = &Request{parser: p}
	}
	r.Dialect, r.Body = d, body
	r.seed = xxh3.HashStringSeed(tenant, xxh3.HashStringSeed(d.Name, p.seed))
	start := jsonspan.SkipSpace(body, 0)
	end, err := r.readObject(d.layout, start, "")
	switch {
	case err != nil:
	case jsonspan.SkipSpace(body, end) != len(body):
		err = jsonspan.ErrSyntax
	case len(r.sections[Messages].items) == 0:
		err = ErrShape
	}
	if err != nil {
		r.Release()
		return nil, err
	}
	r.root = jsonspan.Span{Start: int32(start), End: int32(end)}
	r.arrange()
	return r, nil
}

// readObject walks the object at i, and returns the index past it.
func (r *Request) readObject(l layout, i int, path string) (int, error) {
	if i == len(r.Body) || r.Body[i] != '{' {
		return 0, jsonspan.ErrSyntax
	}
	i, more, err := jsonspan.Next(r.Body, i+1, '}', true)
	for more {
		var key jsonspan.Span
		if key, i, err = jsonspan.Key(r.Body, i); err != nil {
			break
		}
		if i == len(r.Body) {
			return 0, jsonspan.ErrSyntax
		}
		if i, err = r.readMember(l, key, i, path); err != nil {
			break
		}
		i, more, err = jsonspan.Next(r.Body, i, '}', false)
	}
	return i, err
}

func (r *Request) readMember(l layout, key jsonspan.Span, i int, path string) (end int, err error) {
	if len(r.fields) == maxFields {
		return 0, jsonspan.ErrTooComplex
	}
	name, err := r.scanner.Scan(key.Of(r.Body))
	if err != nil {
		return 0, err
	}
	f := field{name: name.Hash(), key: key, nested: path != ""}
	at, leads := l[string(name.Text())]
	switch opener := r.Body[i]; {
	case leads && at.inside == nil && (opener == '[' || opener == '{' || opener == '"'):
		end, err = r.readSection(at.section, key, i, path)
	case leads && opener == '{':
		end, err = r.readObject(at.inside, i, path+string(name.Text())+".")
	case leads && opener == '[':
		end, err = r.readWrappers(at.inside, i, path+string(name.Text()))
	default:
		var v jsonspan.Value
		v, err = r.scanner.Scan(r.Body[i:])
		end = i + v.Span().Len()
	}
	f.value = jsonspan.Span{Start: int32(i), End: int32(end)}
	r.fields = append(r.fields, f)
	return end, err
}

func (r *Request) readWrappers(l layout, i int, path string) (int, error) {
	i, more, err := jsonspan.Next(r.Body, i+1, ']', true)
	for index := 0; more; index++ {
		if index == maxFields {
			return 0, jsonspan.ErrTooComplex
		}
		if i, err = r.readObject(l, i, indexed(path, index)+"."); err != nil {
			break
		}
		i, more, err = jsonspan.Next(r.Body, i, ']', false)
	}
	return i, err
}

// readSection reads an array of elements, or a value that is one element.
func (r *Request) readSection(section Section, key jsonspan.Span, start int, path string) (end int, err error) {
	s := &r.sections[section]
	if s.lists++; s.lists > 1 && (section != Tools || path == "") {
		return 0, ErrShape // providers disagree on which of two counts
	}
	s.path, s.key, s.isArray = path, key, r.Body[start] == '['
	run := run{known: r.parser.known, seed: r.seed + uint64(section)}
	more := true
	if end = start; s.isArray {
		end, more, err = jsonspan.Next(r.Body, start+1, ']', true)
	}
	for more {
		if len(s.items) == maxElements {
			return 0, jsonspan.ErrTooComplex
		}
		if s.isArray && end < len(r.Body) && r.Body[end] != '{' {
			return 0, ErrShape
		}
		e := run.follow(r.Body[end:])
		if e == nil {
			if e, err = r.readElement(&run, section, r.Body[end:]); err != nil {
				break
			}
		}
		s.items = append(s.items, Item{Element: e, Offset: int32(end)})
		if end += int(e.size); !s.isArray {
			break
		}
		end, more, err = jsonspan.Next(r.Body, end, ']', false)
	}
	run.close()
	s.value = jsonspan.Span{Start: int32(start), End: int32(end)}
	return end, err
}

// readElement returns the element at the start of data, which is not the one that came next last time.
func (r *Request) readElement(run *run, section Section, data []byte) (*Element, error) {
	place, e := run.guess(data)
	if e != nil {
		return e, nil
	}
	v, err := r.scanner.Scan(data)
	if err != nil {
		return nil, err
	}
	raw := run.hash(v.Raw())
	if e = run.rejoin(place, raw, v.Span().Len()); e == nil {
		e = r.builder.build(r.Dialect, section, v, raw)
		run.learn(place, e)
	}
	return e, nil
}
