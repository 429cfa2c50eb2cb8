package usage

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"

	"github.com/tidwall/gjson"
)

const (
	awsPrelude  = 12 // total length, header length and their checksum
	awsChecksum = 4
)

// awsFramer reads application/vnd.amazon.eventstream.
type awsFramer struct {
	partial []byte // the start of a frame
	skip    int    // what is left of a frame that is too large
	broken  bool   // frames cannot be found again after a bad length
	decoded []byte
}

func (f *awsFramer) write(p []byte, c *collector) {
	for len(p) > 0 && !f.broken {
		if f.skip > 0 {
			n := min(f.skip, len(p))
			f.skip, p = f.skip-n, p[n:]
			continue
		}
		if len(f.partial) < awsPrelude {
			if p = f.fill(p, awsPrelude); len(f.partial) < awsPrelude {
				return
			}
			if f.broken = !checksumHolds(f.partial); f.broken {
				c.lose(problemUndecodable)
				return
			}
		}
		size := int(binary.BigEndian.Uint32(f.partial))
		switch {
		case size < awsPrelude+awsChecksum:
			f.broken = true
			c.lose(problemUndecodable)
		case size > maxDocument:
			f.skip, f.partial = size-awsPrelude, f.partial[:0]
			c.lose(problemTooLarge)
		default:
			if p = f.fill(p, size); len(f.partial) == size {
				f.frame(f.partial, c)
				f.partial, f.decoded = emptied(f.partial), emptied(f.decoded)
			}
		}
	}
}

// fill moves bytes from p until the partial frame has size of them, and returns the rest.
func (f *awsFramer) fill(p []byte, size int) []byte {
	n := min(size-len(f.partial), len(p))
	f.partial = append(f.partial, p[:n]...)
	return p[n:]
}

func (f *awsFramer) end(*collector) {}

func checksumHolds(b []byte) bool {
	n := len(b) - awsChecksum
	return crc32.ChecksumIEEE(b[:n]) == binary.BigEndian.Uint32(b[n:])
}

func (f *awsFramer) frame(frame []byte, c *collector) {
	content := frame[awsPrelude : len(frame)-awsChecksum]
	headerSize := binary.BigEndian.Uint32(frame[4:])
	if uint64(headerSize) > uint64(len(content)) || !checksumHolds(frame) {
		c.lose(problemUndecodable)
		return
	}
	headers, payload := content[:headerSize], content[headerSize:]
	switch string(awsHeader(headers, ":event-type")) {
	case "contentBlockDelta":
	case "chunk": // InvokeModel wraps the model's own event
		var err error
		encoded := gjson.Get(view(payload), "bytes").Str
		if f.decoded, err = base64.StdEncoding.AppendDecode(f.decoded, []byte(encoded)); err != nil {
			c.lose(problemUndecodable)
			return
		}
		c.event(f.decoded)
	case "":
		if kind := string(awsHeader(headers, ":message-type")); kind == "exception" || kind == "error" {
			c.fail(string(awsHeader(headers, ":exception-type")), string(awsHeader(headers, ":error-code")))
		}
	default:
		c.event(payload)
	}
}

// awsHeader returns the value of a string header, or nil.
func awsHeader(headers []byte, name string) []byte {
	const typeBytes, typeString = 6, 7
	fixedSizes := [...]int{0, 0, 1, 2, 4, 8, typeBytes: 2, typeString: 2, 8, 16}
	for len(headers) > 0 && len(headers) >= int(headers[0])+2 {
		nameEnd := 1 + int(headers[0])
		key, kind, rest := headers[1:nameEnd], int(headers[nameEnd]), headers[nameEnd+1:]
		if kind >= len(fixedSizes) || len(rest) < fixedSizes[kind] {
			return nil
		}
		size := fixedSizes[kind]
		if kind == typeBytes || kind == typeString {
			if size += int(binary.BigEndian.Uint16(rest)); size > len(rest) {
				return nil
			}
			if bytes.Equal(key, []byte(name)) {
				return rest[2:size]
			}
		}
		headers = rest[size:]
	}
	return nil
}
