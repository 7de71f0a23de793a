package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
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
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, patience)
	if c.ValidateConnect == nil { // a standby's snapshots lag
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "idempotency-sidecar")
	return &Target{config}, nil
}

func (t *Target) String() string {
	c := t.config.ConnConfig
	return "postgres://" + net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + c.Database
}
