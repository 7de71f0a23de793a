package postgres

import (
	"cmp"
	"net/url"
	"os"
	"strings"
)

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
