package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A store has this many connections, and one more that listens. Snapshots leave two for writes.
const (
	connections  = 8
	maxSnapshots = connections - 2
)

// Target is a database. It prints with no password.
type Target struct{ config *pgxpool.Config }

// Parse reads a postgres:// URL, and the PG* variables for what that leaves out.
func Parse(text string) (*Target, error) {
	// Part of a password with a bare / ? # or @ would be read as a host, a database or a setting, and be printed as one.
	_, rest, _ := strings.Cut(text, "://")
	user, place, hasUser := strings.Cut(rest, "@")
	if _, err := url.PathUnescape(text); err != nil || strings.ContainsAny(text, "# ") || hasUser && (strings.ContainsAny(user, "/?") || strings.Contains(place, "@")) {
		return nil, errors.New("the database's URL is malformed; percent-encode any of / ? # @ % and spaces in its user, password and settings, or leave the password to PGPASSWORD")
	}
	config, err := pgxpool.ParseConfig(text)
	if err != nil {
		cause := "one of its settings is wrong"
		if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			bare := *parse
			bare.ConnString = ""
			_, cause, _ = strings.Cut(bare.Error(), ": ")
		}
		return nil, fmt.Errorf("the database's URL cannot be used: %s", cause)
	}
	config.MaxConns = connections
	c := config.ConnConfig
	c.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // a pooler may not keep prepared statements
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, roundTripTimeout)
	if c.ValidateConnect == nil { // a standby's snapshots lag
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	c.OnNotice = noteCancelledWait
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "idempotency-sidecar")
	return &Target{config}, nil
}

func (t *Target) String() string {
	c := t.config.ConnConfig
	return "postgres://" + net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + c.Database
}

// CredentialVariables names the PG* variables that hold, or point to, a credential with which this URL connects.
// A setting in the URL overrules its variable, which is then not the sidecar's.
func CredentialVariables(text string) (names []string) {
	password, settings := readURL(text)
	if password == "" || password == os.Getenv("PGPASSWORD") {
		names = append(names, "PGPASSWORD")
	}
	if cmp.Or(password, os.Getenv("PGPASSWORD")) == "" && !settings.Has("passfile") {
		names = append(names, "PGPASSFILE")
	}
	if !settings.Has("sslpassword") || settings.Get("sslpassword") == os.Getenv("PGSSLPASSWORD") {
		names = append(names, "PGSSLPASSWORD")
	}
	if !settings.Has("sslkey") && os.Getenv("PGSSLKEY") != "" { // a client fails on a certificate without its key
		names = append(names, "PGSSLKEY", "PGSSLCERT")
	}
	if !settings.Has("service") && os.Getenv("PGSERVICE") != "" { // a service can have a password
		names = append(names, "PGSERVICE")
	}
	if cmp.Or(settings.Get("service"), os.Getenv("PGSERVICE")) != "" && !settings.Has("servicefile") {
		names = append(names, "PGSERVICEFILE")
	}
	return names
}

// readURL does without url.Parse, which rejects some lists of hosts that PostgreSQL allows.
func readURL(text string) (password string, settings url.Values) {
	rest, query, _ := strings.Cut(text, "?")
	settings, _ = url.ParseQuery(query) // a sidecar does not start with a malformed URL
	_, rest, _ = strings.Cut(rest, "://")
	userInfo, _, hasUser := strings.Cut(rest, "@")
	if hasUser {
		_, escaped, _ := strings.Cut(userInfo, ":")
		password, _ = url.PathUnescape(escaped)
	}
	return cmp.Or(settings.Get("password"), password), settings
}
