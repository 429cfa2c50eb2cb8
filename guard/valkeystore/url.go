package valkeystore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	dialTimeout = time.Second
	// A connection that is silent for this long is given up, and its calls fail.
	silenceTimeout = 3 * time.Second
	bufferBytes    = 32 << 10
)

// parseURL checks what can be checked without reading a file. Its errors never quote the URL, since
// a password that was not percent-encoded can end up in any part of it.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, errors.New("the URL is malformed (percent-encode the password, or use password_file)")
	}
	if u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" {
		return nil, errors.New("the URL must begin with redis:// or rediss:// and name a host")
	}
	tlsParams := []string{"ca_file", "cert_file", "key_file", "tls_server_name"}
	known := append([]string{
		"addr", "key_prefix", "password_env", "password_file",
		"master_set", "sentinel_username", "sentinel_password_env", "sentinel_password_file",
	}, tlsParams...)
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters are malformed")
	}
	for name := range query {
		switch {
		case !slices.Contains(known, name):
			return nil, errors.New("the URL has an unknown parameter (there are " + strings.Join(known, ", ") + ")")
		case slices.Contains(tlsParams, name) && u.Scheme != "rediss":
			return nil, errors.New(name + " needs a rediss:// URL")
		case strings.HasPrefix(name, "sentinel_") && query.Get("master_set") == "":
			return nil, errors.New(name + " needs master_set")
		}
	}
	return u, nil
}

// clientOption reads the files and variables that u names. It is called for each new client, so
// that rotated passwords and certificates take effect.
func clientOption(u *url.URL) (opt valkey.ClientOption, err error) {
	query := u.Query()
	opt = valkey.ClientOption{
		Username:            u.User.Username(),
		ClientName:          "prefixmesh",
		Dialer:              net.Dialer{Timeout: dialTimeout},
		ConnWriteTimeout:    silenceTimeout,
		DisableCache:        true,
		DisableRetry:        true, // The library would retry until the context ends, and hold up the request.
		AlwaysPipelining:    true, // Notices a closed connection before the next call does.
		PipelineMultiplex:   -1,
		BlockingPipeline:    -1, // One connection to each node, however large the batch.
		RingScaleEachConn:   8,
		ReadBufferEachConn:  bufferBytes,
		WriteBufferEachConn: bufferBytes,
	}
	if db := strings.Trim(u.Path, "/"); db != "" {
		if opt.SelectDB, err = strconv.Atoi(db); err != nil || opt.SelectDB < 0 {
			return opt, errors.New("the URL's path must be a database number")
		}
	}
	inURL, _ := u.User.Password()
	if opt.Password, err = password(query, "password", inURL); err != nil {
		return opt, err
	}
	if u.Scheme == "rediss" {
		if opt.TLSConfig, err = tlsConfig(u); err != nil {
			return opt, err
		}
	}
	port := "6379"
	if name := query.Get("master_set"); name != "" {
		port = "26379"
		opt.Sentinel = valkey.SentinelOption{
			MasterSet:               name,
			Username:                query.Get("sentinel_username"),
			Dialer:                  opt.Dialer,
			TLSConfig:               opt.TLSConfig,
			TopologyRefreshInterval: 5 * time.Second,
		}
		// A sentinel without a password accepts any for its default user.
		shared := ""
		if opt.Username == "" {
			shared = opt.Password
		}
		if opt.Sentinel.Password, err = password(query, "sentinel_password", shared); err != nil {
			return opt, err
		}
	}
	for _, addr := range append([]string{u.Host}, query["addr"]...) {
		host := url.URL{Host: addr}
		if host.Hostname() == "" || strings.ContainsAny(addr, ",@/") {
			return opt, errors.New("each address must be one host:port; give more with addr=")
		}
		opt.InitAddress = append(opt.InitAddress, net.JoinHostPort(host.Hostname(), cmp.Or(host.Port(), port)))
	}
	return opt, nil
}

func password(query url.Values, name, otherwise string) (string, error) {
	switch file, variable := query.Get(name+"_file"), query.Get(name+"_env"); {
	case file != "" && variable != "":
		return "", fmt.Errorf("give %s_file or %[1]s_env, not both", name)
	case file != "":
		content, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("%s_file: %w", name, err)
		}
		return strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n"), nil
	case variable != "":
		if value := strings.TrimRight(os.Getenv(variable), "\r\n"); value != "" {
			return value, nil
		}
		return "", fmt.Errorf("the variable that %s_env names is not set", name)
	}
	return otherwise, nil
}

func tlsConfig(u *url.URL) (*tls.Config, error) {
	query := u.Query()
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: query.Get("tls_server_name")}
	// A cluster behind one name announces its nodes by address, and has that name in its certificate.
	if config.ServerName == "" && !query.Has("addr") && !query.Has("master_set") {
		config.ServerName = u.Hostname()
	}
	if file := query.Get("ca_file"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", file)
		}
	}
	if query.Has("cert_file") || query.Has("key_file") {
		cert, err := tls.LoadX509KeyPair(query.Get("cert_file"), query.Get("key_file"))
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
