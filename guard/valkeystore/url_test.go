package valkeystore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

func TestURLForms(t *testing.T) {
	option := func(raw string) valkey.ClientOption {
		u, err := parseURL(raw)
		require.NoError(t, err)
		opt, err := clientOption(u)
		require.NoError(t, err)
		return opt
	}
	opt := option("rediss://me:p%2Fw@cache.test/3")
	assert.Equal(t, []any{"me", "p/w", 3, "cache.test", []string{"cache.test:6379"}},
		[]any{opt.Username, opt.Password, opt.SelectDB, opt.TLSConfig.ServerName, opt.InitAddress})

	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte("\ufefffrom a file\r\n"), 0o600))
	t.Setenv("STORE_TEST_PASSWORD", "from a variable")
	opt = option("redis://[::1]?addr=b.test:1&master_set=m&sentinel_password_env=STORE_TEST_PASSWORD&password_file=" + file)
	assert.Equal(t, []any{"from a file", "from a variable", "m", []string{"[::1]:26379", "b.test:1"}},
		[]any{opt.Password, opt.Sentinel.Password, opt.Sentinel.MasterSet, opt.InitAddress})
}

func TestBadURLsAreExplainedWithoutThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"http://:hunter2@127.0.0.1:1":                         "must begin with redis://",
		"redis://:hunter2@":                                   "name a host",
		"redis://:hunter2/x@127.0.0.1:1":                      "malformed",
		"redis://127.0.0.1:1/hunter2@127.0.0.1:1":             "malformed",
		"redis://127.0.0.1:1#hunter2@127.0.0.1:1":             "malformed",
		"redis://127.0.0.1:1?hunter2@127.0.0.1:1":             "unknown parameter",
		"redis://127.0.0.1:1/hunter2":                         "database number",
		"redis://127.0.0.1:1?password_env=hunter2":            "is not set",
		"redis://127.0.0.1:1?password_file=missing":           "password_file",
		"redis://:hunter2@127.0.0.1:1?ca_file=ca.pem":         "needs a rediss://",
		"redis://:hunter2@127.0.0.1:1?sentinel_username=me":   "needs master_set",
		"rediss://:hunter2@127.0.0.1:1?ca_file=url_test.go":   "no PEM certificate",
		"rediss://:hunter2@127.0.0.1:1?cert_file=url_test.go": "key_file",
	} {
		_, err := Open(url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestServerErrorsDoNotShowThePassword(t *testing.T) {
	conn := connection{passwords: []string{"hunter2", ""}}
	assert.EqualError(t, conn.conceal(errors.New("unknown command AUTH hunter2")), "unknown command AUTH ***")
}
