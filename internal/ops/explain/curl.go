package explain

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Curl is a request in the terms of curl's command line.
type Curl struct {
	Method, URL, User string
	Headers           []string
	Data              []Data
}

// Data is the argument of one flag: data, data-raw, data-binary or data-urlencode.
type Data struct{ Flag, Text string }

// Request is what curl would send.
func (c Curl) Request(stdin io.Reader) (Request, error) {
	r := Request{Method: cmp.Or(c.Method, http.MethodGet), URL: c.URL, Base64: true}
	var implied [][]string
	if c.User != "" {
		implied = append(implied, []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(c.User))})
	}
	var pieces [][]byte
	for _, d := range c.Data {
		piece, err := d.read(stdin)
		if err != nil {
			return r, err
		}
		pieces = append(pieces, piece)
	}
	if pieces != nil {
		r.Method, r.Body = cmp.Or(c.Method, http.MethodPost), base64.StdEncoding.EncodeToString(bytes.Join(pieces, []byte("&")))
		implied = append(implied, []string{"Content-Type", "application/x-www-form-urlencoded"})
	}
	for i, line := range c.Headers {
		name, value, found := strings.Cut(line, ":")
		if !found { // "Name;" sends an empty value, and "Name:" none
			name, found = strings.CutSuffix(line, ";")
			if !found {
				return r, fmt.Errorf("header %d has no colon; write -H 'Name: value'", i+1)
			}
			r.Headers = append(r.Headers, []string{name, ""})
		} else if strings.TrimSpace(value) != "" {
			r.Headers = append(r.Headers, []string{name, value})
		}
		implied = slices.DeleteFunc(implied, func(pair []string) bool { return wire.SameName(pair[0], name) })
	}
	r.Headers = append(r.Headers, implied...)
	_, _, err := r.parse()
	return r, err
}

func (d Data) read(stdin io.Reader) ([]byte, error) {
	if d.Flag == "data-urlencode" {
		if strings.Contains(d.Text, "@") && !strings.Contains(d.Text, "=") {
			return nil, errors.New("--data-urlencode reads no file here; give NAME=VALUE")
		}
		if name, value, found := strings.Cut(d.Text, "="); found && name != "" {
			return []byte(name + "=" + wire.Escape(value)), nil
		}
		return []byte(wire.Escape(strings.TrimPrefix(d.Text, "="))), nil
	}
	file, isFile := strings.CutPrefix(d.Text, "@")
	if !isFile || d.Flag == "data-raw" {
		return []byte(d.Text), nil
	}
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
		stdin = f
	}
	content, err := payload.ReadFile(stdin)
	if d.Flag == "data" {
		content = slices.DeleteFunc(content, func(c byte) bool { return c == '\r' || c == '\n' || c == 0 })
	}
	return content, err
}

// ByName turns a URL on one of the sidecar's own addresses into /<upstream name>/<path>.
func ByName(cfg *config.Config, url string) string {
	scheme, authority, rest := wire.SplitURL(url)
	origin, err := wire.ParseOrigin(scheme, authority)
	if err != nil || origin.TLS {
		return url
	}
	host, port, _ := net.SplitHostPort(origin.Address)
	at := func(listen config.Address) bool {
		ownHost, ownPort, _ := net.SplitHostPort(string(listen))
		return port == ownPort && slices.Contains([]string{ownHost, "localhost", "127.0.0.1"}, host)
	}
	if at(cfg.Listen) {
		return "/" + strings.TrimPrefix(rest, "/")
	}
	for _, u := range cfg.Upstreams {
		if at(u.Value.Listen) {
			return "/" + wire.Escape(u.Name.Value) + rest
		}
	}
	return url
}
