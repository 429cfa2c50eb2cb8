package coding_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/coding"
	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
)

func TestDecode(t *testing.T) {
	text := bytes.Repeat([]byte("the same words again "), 5000)
	for _, name := range codingtest.Names {
		t.Run(name, func(t *testing.T) {
			coded := codingtest.Encode(name, text)
			for range 3 { // later rounds use a pooled decoder
				got, err := coding.Decode(name, coded, len(text))
				require.NoError(t, err)
				require.Equal(t, text, got)

				_, err = coding.Decode(name, coded, len(text)-1)
				require.ErrorIs(t, err, coding.ErrTooLarge)

				_, err = coding.Decode(name, coded[:len(coded)/2], len(text))
				require.Error(t, err)
				require.NotErrorIs(t, err, coding.ErrTooLarge)
			}
		})
	}
}

func TestDecodeNames(t *testing.T) {
	for name, body := range map[string][]byte{"": []byte("x"), "Identity": []byte("x"), "GZIP": codingtest.Encode("gzip", []byte("x"))} {
		got, err := coding.Decode(name, body, 1)
		require.NoError(t, err)
		require.Equal(t, "x", string(got))
	}
	for _, name := range []string{"compress", "gzip, br"} {
		_, err := coding.Decode(name, []byte("x"), 10)
		require.ErrorIs(t, err, coding.ErrUnsupported)
	}
}

func TestDecodeRefusesAHugeZstdWindow(t *testing.T) {
	const windowOf1GiB = 20 << 3
	_, err := coding.Decode("zstd", []byte{0x28, 0xb5, 0x2f, 0xfd, 0, windowOf1GiB, 1, 0, 0}, 1<<20)
	require.ErrorIs(t, err, coding.ErrTooLarge)
}

func TestStream(t *testing.T) {
	noise := make([]byte, 400<<10) // incompressible, so that it spans several batches
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	run := func(name string, coded []byte, limit int) ([]byte, error) {
		var got []byte
		s := coding.NewStream(name, limit, func(p []byte) { got = append(got, p...) })
		for chunk := range slices.Chunk(coded, 1000) {
			s.Write(chunk)
		}
		err := s.Close()
		return got, err
	}
	for _, name := range codingtest.Names {
		for _, text := range [][]byte{noise[:5000], noise} {
			coded := codingtest.Encode(name, text)
			got, err := run(name, coded, len(text))
			require.NoError(t, err, name)
			require.Equal(t, text, got, name)

			_, err = run(name, coded, 100)
			require.ErrorIs(t, err, coding.ErrTooLarge, name)
		}
	}
	_, err := run("gzip", noise, len(noise))
	require.Error(t, err)
}

func FuzzDecode(f *testing.F) {
	for i, name := range codingtest.Names {
		f.Add(uint8(i), codingtest.Encode(name, []byte("some text, some text")))
	}
	f.Fuzz(func(t *testing.T, which uint8, body []byte) {
		got, _ := coding.Decode(codingtest.Names[int(which)%len(codingtest.Names)], body, 4096)
		require.LessOrEqual(t, len(got), 4096)
	})
}
