package probe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
)

const (
	requestTimeout = 10 * time.Minute
	responseLimit  = 16 << 20
	messageLimit   = 300
)

var apiVersion = regexp.MustCompile(`^v\d`)

// An Endpoint is the user's own provider, where each request costs money.
type Endpoint struct {
	Dialect *dialect.Dialect // Anthropic or Chat
	url     *url.URL
	key     string
}

// NewEndpoint takes a model endpoint's URL, or a base URL and a format: anthropic, chat, or empty
// for the one that the URL suggests. The key may be empty. No error quotes the URL, which may hold a secret.
func NewEndpoint(address, format, key string) (*Endpoint, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "":
		return nil, errors.New("the URL must begin with https:// or http:// and a host")
	case u.User != nil:
		return nil, errors.New("the URL must not hold a user or a password; the key comes from the environment")
	}
	e := &Endpoint{url: u, key: strings.TrimSpace(key), Dialect: map[string]*dialect.Dialect{"anthropic": dialect.Anthropic, "chat": dialect.Chat}[format]}
	if e.Dialect == nil && format != "" {
		return nil, fmt.Errorf("the format is anthropic or chat, not %q", format)
	}
	if found, ok := dialect.Detect(u.EscapedPath()); ok {
		switch {
		case found.Dialect != dialect.Anthropic && found.Dialect != dialect.Chat || found.Purpose != dialect.Generate:
			return nil, errors.New("the URL must be a base URL, or end in /messages or /chat/completions")
		case e.Dialect != nil && e.Dialect != found.Dialect:
			return nil, fmt.Errorf("the URL's path is not one of the %s format", format)
		}
		e.Dialect = found.Dialect
		return e, nil
	}
	if e.Dialect == nil {
		if e.Dialect = dialect.Chat; strings.Contains(u.Host+u.Path, "anthropic") {
			e.Dialect = dialect.Anthropic
		}
	}
	if u.Path = cmp.Or(u.Path, "/"); !apiVersion.MatchString(path.Base(u.Path)) {
		u = u.JoinPath("v1")
	}
	if e.url = u.JoinPath("chat", "completions"); e.Dialect == dialect.Anthropic {
		e.url = u.JoinPath("messages")
	}
	return e, nil
}

// Host returns the endpoint's host.
func (e *Endpoint) Host() string { return e.url.Host }

// String returns the URL without its query.
func (e *Endpoint) String() string { return e.url.Scheme + "://" + e.url.Host + e.url.EscapedPath() }

// A Refusal is an answer other than 200.
type Refusal struct {
	Status int
	// Message is the provider's. It may quote the request, and holds no key.
	Message string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the endpoint answered %d %s", r.Status, http.StatusText(r.Status))
}

// OfRequest reports whether it is the body that was refused, so that another might be accepted.
func (r *Refusal) OfRequest() bool {
	return r.Status == http.StatusBadRequest || r.Status == http.StatusRequestEntityTooLarge || r.Status == http.StatusUnprocessableEntity
}

// Post sends one request, once, and returns the body of the answer. Of the client's headers, which
// may be nil, only those that select API features are sent. An answer other than 200 is a *Refusal.
func (e *Endpoint) Post(ctx context.Context, client http.Header, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	header := request.Header
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "prefixmesh")
	name, credential := "Authorization", "Bearer "+e.key
	if e.Dialect == dialect.Anthropic {
		name, credential = "X-Api-Key", e.key
		header.Set("Anthropic-Version", cmp.Or(client.Get("Anthropic-Version"), "2023-06-01"))
		header["Anthropic-Beta"] = client.Values("Anthropic-Beta")
	}
	if e.key != "" {
		header.Set(name, credential)
	}
	// A transport follows no redirect, so the key reaches no other host.
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, responseLimit))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e, err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, e.refusal(response.StatusCode, answer)
	}
	return answer, nil
}

func (e *Endpoint) refusal(status int, answer []byte) *Refusal {
	r := &Refusal{Status: status}
	// Providers quote part of a key that they do not accept.
	if r.OfRequest() || status == http.StatusNotFound {
		if r.Message = gjson.GetBytes(answer, "error.message").Str; e.key != "" {
			r.Message = strings.ReplaceAll(r.Message, e.key, "[key]")
		}
		r.Message = strings.ToValidUTF8(r.Message[:min(len(r.Message), messageLimit)], "")
	}
	return r
}
