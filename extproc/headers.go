package extproc

import (
	"bytes"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of HeaderMap and HeaderValue.
const (
	headerField   = 1
	nameField     = 1
	valueField    = 2
	rawValueField = 3
)

// headers is a header map as Envoy sends it, with names in lower case.
type headers []header

type header struct{ name, value []byte }

// decodeHeaders reads a HeaderMap, and keeps no hold on wire.
func decodeHeaders(wire []byte) (headers, error) {
	all := make(headers, 0, min(len(wire)/24, 32))
	err := eachField(bytes.Clone(wire), func(number protowire.Number, _, pair []byte) error {
		if number != headerField {
			return nil
		}
		var h header
		err := eachField(pair, func(number protowire.Number, _, value []byte) error {
			if number == nameField {
				h.name = value
			} else if (number == valueField || number == rawValueField) && len(value) > 0 {
				h.value = value
			}
			return nil
		})
		all = append(all, h)
		return err
	})
	return all, err
}

func (hs headers) Get(name string) string {
	for i := range hs {
		if string(hs[i].name) == name {
			return string(hs[i].value)
		}
	}
	return ""
}

func (hs headers) Clone() http.Header {
	clone := http.Header{}
	for _, h := range hs {
		if name := string(h.name); !strings.HasPrefix(name, ":") && !strings.HasPrefix(name, "x-envoy-") {
			clone.Add(name, string(h.value))
		}
	}
	return clone
}
