package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Project puts files in a directory as the kubelet does for a ConfigMap: it writes them elsewhere, swaps the
// link ..data, and removes the old ones.
func Project(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	next, err := os.MkdirTemp(dir, "..version")
	require.NoError(t, err)
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(next, name), []byte(text), 0o600))
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			require.NoError(t, os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)))
		}
	}
	data := filepath.Join(dir, "..data")
	old, _ := os.Readlink(data) // there is none the first time
	require.NoError(t, os.Symlink(filepath.Base(next), data+"_tmp"))
	require.NoError(t, os.Rename(data+"_tmp", data))
	if old != "" {
		require.NoError(t, os.RemoveAll(filepath.Join(dir, old)))
	}
}

// A KeyPair is two PEM files. The certificate is its own authority.
type KeyPair struct{ Cert, Key string }

// NewKeyPair makes a certificate for a host name.
func NewKeyPair(t testing.TB, name string) KeyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	secret, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return KeyPair{Cert: write("CERTIFICATE", cert), Key: write("EC PRIVATE KEY", secret)}
}
