package guard

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
)

// The ledger's format. A stored value is:
//
//	version (1 byte) | flags (1) | Unix time of writing (4) | run (8, if flagRun) | sealed value
//
// The sealed value is ChaCha20-Poly1305, which unlike AES costs nothing to key for each record, with
// its nonce first. It is left out when the value is empty, as for a text that was sent unchanged.
const (
	formatVersion = 1
	headerSize    = 6
	nonceSize     = chacha20poly1305.NonceSize

	flagPinned = 1 << 0 // a second request has used the record, so its writer may not withdraw it
	flagRun    = 1 << 1
)

var (
	errNewerFormat = errors.New("the store holds records of a newer prefixmesh; upgrade this one")
	errDamaged     = errors.New("a record in the store is damaged")
)

// A Digest is a hash of something that the client sends with every request.
type Digest [16]byte

// recordID names a record, and is the secret that opens it. It never leaves memory.
type recordID struct{ content, context Digest }

// record is a value in the clear, with what is known about its state in the store.
type record struct {
	value   string
	written uint32 // Unix time
	epoch   uint16 // of the keyring that it was stored under
	pinned  bool
	// deferred records were written in the background, without asking the store what it held.
	deferred bool
}

// weight is about what a record takes in a map or a queue.
func (r record) weight() int { return 144 + len(r.value) }

// keyring derives the keys of records from the store's salt.
type keyring struct {
	salt  [22]byte
	epoch uint16
	// replaced is when this salt took the place of another, because the store was emptied.
	replaced time.Time
}

// The two keys that are not salted.
var (
	saltKey     = Key([]byte("prefixmesh salt key."))
	presenceKey = Key([]byte("prefixmesh presence."))
)

func (k *keyring) derive(purpose byte, id recordID) [32]byte {
	// 55 bytes are the most that one block of SHA-256 takes.
	var b [55]byte
	b[0] = purpose
	copy(b[1:23], k.salt[:])
	copy(b[23:], id.content[:])
	copy(b[39:], id.context[:])
	return sha256.Sum256(b[:])
}

func (k *keyring) key(id recordID) Key {
	sum := k.derive('k', id)
	return Key(sum[:])
}

func (k *keyring) cipher(id recordID) cipher.AEAD {
	secret := k.derive('s', id)
	aead, _ := chacha20poly1305.New(secret[:]) // the key has the right size
	return aead
}

func (k *keyring) seal(id recordID, r record, run uint64) []byte {
	stored := make([]byte, headerSize, headerSize+8+min(len(r.value), 1)*(nonceSize+chacha20poly1305.Overhead)+len(r.value))
	stored[0] = formatVersion
	binary.BigEndian.PutUint32(stored[2:], r.written)
	if r.pinned {
		stored[1] |= flagPinned
	}
	if run != 0 {
		stored[1] |= flagRun
		stored = binary.BigEndian.AppendUint64(stored, run)
	}
	if r.value == "" {
		return stored
	}
	nonce := stored[len(stored) : len(stored)+nonceSize]
	_, _ = rand.Read(nonce) // never fails
	stored = stored[:len(stored)+nonceSize]
	return k.cipher(id).Seal(stored, nonce, append(stored[len(stored):], r.value...), nil)
}

func (k *keyring) open(id recordID, stored []byte) (r record, run uint64, err error) {
	if len(stored) > 0 && stored[0] > formatVersion {
		return r, 0, errNewerFormat
	}
	if len(stored) < headerSize || stored[1]&flagRun != 0 && len(stored) < headerSize+8 {
		return r, 0, errDamaged
	}
	r = record{written: binary.BigEndian.Uint32(stored[2:]), epoch: k.epoch, pinned: stored[1]&flagPinned != 0}
	sealed := stored[headerSize:]
	if stored[1]&flagRun != 0 {
		run, sealed = binary.BigEndian.Uint64(sealed), sealed[8:]
	}
	if len(sealed) > 0 {
		if len(sealed) < nonceSize {
			return r, 0, errDamaged
		}
		value, err := k.cipher(id).Open(nil, sealed[:nonceSize], sealed[nonceSize:], nil)
		if err != nil {
			return r, 0, errDamaged
		}
		r.value = string(value)
	}
	return r, run, nil
}

// runID names the record that says that a run wrote everything before it ended.
func runID(run uint64) (id recordID) {
	binary.BigEndian.PutUint64(id.content[:], run)
	return id
}
