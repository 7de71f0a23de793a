// Package config loads sidecar.yaml, with its overrides from the environment and flags, and checks
// its shape. It keeps the position of every text, so that the policy package can say where an
// expression is wrong.
//
// A setting has one name, its json tag, in the file and in the copy of a route that the ledger keeps.
package config

import (
	_ "embed"
	"time"
)

// Config is a whole configuration, with defaults filled in.
type Config struct {
	// Dir is the folder of the file, to which paths in it are relative.
	Dir string `json:"-"`

	Listen Address `json:"listen"`
	Admin  struct {
		Listen   Address `json:"listen"`
		TraceURL Text    `json:"trace_url"`
	} `json:"admin"`
	Store struct {
		Dir     Path     `json:"dir"`
		MinFree Size     `json:"min_free"`
		URL     Text     `json:"url"`
		Lease   Duration `json:"lease"`
	} `json:"store"`
	Mode   Text `json:"mode"`
	Notify struct {
		URL Text `json:"url"`
	} `json:"notify"`
	Access Access `json:"access"`
	Limits Limits `json:"limits"`
	Runs   Runs   `json:"runs"`
	Proxy  Text   `json:"proxy"`

	// Defaults is already merged into every route. It is also the route of `unmatched: guard`.
	Defaults  Route            `json:"defaults"`
	Upstreams Named[*Upstream] `json:"upstreams"`
	Routes    []*Route         `json:"routes"`
}

func (c *Config) setDefaults() {
	c.Listen, c.Admin.Listen = "127.0.0.1:8787", "127.0.0.1:8788"
	c.Store.MinFree, c.Store.Lease = 256<<20, Duration(10*time.Second)
	c.Limits = Limits{RequestBody: 32 << 20, ResponseBody: 32 << 20, JSONDepth: 200, Headers: 64 << 10}
	c.Runs.Idle, c.Runs.MaxEffects = Duration(30*day), 10_000
	c.Defaults.setDefaults()
}

// Limits bound what one call may hold in memory.
type Limits struct {
	RequestBody  Size `json:"request_body"`
	ResponseBody Size `json:"response_body"`
	JSONDepth    int  `json:"json_depth"`
	Headers      Size `json:"headers"`
}

// Runs says when an open run is closed without being asked.
type Runs struct {
	Deadline   Duration `json:"deadline"` // zero is off
	Idle       Duration `json:"idle"`
	MaxEffects int      `json:"max_effects"`
}

// Upstream is a service behind the sidecar.
type Upstream struct {
	URL          Text        `json:"url"`
	Tenant       Text        `json:"tenant,omitzero"`
	Credentials  []Text      `json:"credentials,omitzero"`
	Unmatched    Text        `json:"unmatched,omitzero"`
	Headers      Named[Text] `json:"headers,omitzero"`
	CarryHeaders []Text      `json:"carry_headers,omitzero"`

	TLS      TLS     `json:"tls,omitzero"`
	Proxy    Text    `json:"proxy,omitzero"`
	Dial     Address `json:"dial,omitzero"`
	Listen   Address `json:"listen,omitzero"`
	Profile  Text    `json:"profile,omitzero"`
	Protocol Text    `json:"protocol,omitzero"`

	// Descriptors is the descriptor set file of a gRPC upstream.
	Descriptors Text `json:"descriptors,omitzero"`
	// GraphQL is the path at which an HTTP upstream takes GraphQL too.
	GraphQL Text    `json:"graphql,omitzero"`
	HTTP2   bool    `json:"http2,omitzero"`
	OAuth2  *OAuth2 `json:"oauth2,omitzero"`
}

// OAuth2 is the client with which the sidecar gets tokens for its own requests.
type OAuth2 struct {
	Pos          Pos    `json:"-"`
	TokenURL     Text   `json:"token_url"`
	ClientID     Text   `json:"client_id"`
	ClientSecret Text   `json:"client_secret"`
	Scopes       []Text `json:"scopes,omitzero"`
}

// TLS names the PEM files with which to reach an upstream.
type TLS struct {
	CA   Text `json:"ca,omitzero"`
	Cert Text `json:"cert,omitzero"`
	Key  Text `json:"key,omitzero"`
}

// Route says which calls are effects, and how they are keyed, looked up and undone.
type Route struct {
	Name     Text `json:"name"`
	ID       Text `json:"id"`
	Upstream Text `json:"upstream"`
	Match    Text `json:"match"`
	When     Text `json:"when,omitzero"`

	Key           Key  `json:"key,omitzero"`
	KeyHeader     Text `json:"key_header"`
	GeneratedKeys bool `json:"generated_keys,omitzero"`
	OnChange      Text `json:"on_change,omitzero"`
	Fingerprint   struct {
		Headers []Text `json:"headers,omitzero"`
		Ignore  []Text `json:"ignore,omitzero"`
	} `json:"fingerprint,omitzero"`
	TTL    Duration `json:"ttl"`
	Window Duration `json:"window"`

	Timeout          Duration `json:"timeout"`
	Wait             Duration `json:"wait"`
	ReplayRejections bool     `json:"replay_rejections,omitzero"`
	Outcome          struct {
		Unknown  Text `json:"unknown,omitzero"`
		Partial  Text `json:"partial,omitzero"`
		Rejected Text `json:"rejected,omitzero"`
		Done     Text `json:"done,omitzero"`
	} `json:"outcome,omitzero"`

	UpstreamKey *UpstreamKey `json:"upstream_key,omitzero"`
	SafeResend  *SafeResend  `json:"safe_resend,omitzero"`
	Mark        Named[Text]  `json:"mark,omitzero"`
	Lookup      *Lookup      `json:"lookup,omitzero"`
	OnUnknown   Text         `json:"on_unknown,omitzero"`
	Poll        *Poll        `json:"poll,omitzero"`
	Before      Read         `json:"before,omitzero"`
	Undo        *Undo        `json:"undo,omitzero"`

	Require  Text      `json:"require,omitzero"`
	Limit    *int      `json:"limit,omitzero"`
	Lock     Text      `json:"lock,omitzero"`
	Approval *Approval `json:"approval,omitzero"`
	Defer    *Defer    `json:"defer,omitzero"`
	Read     bool      `json:"read,omitzero"`
}

func (r *Route) setDefaults() {
	r.KeyHeader.Value = "Idempotency-Key"
	r.TTL, r.Window = Duration(7*day), Duration(10*time.Minute)
	r.Timeout, r.Wait = Duration(2*time.Minute), Duration(45*time.Second)
}

// UpstreamKey says where an upstream that deduplicates takes its key.
type UpstreamKey struct {
	Header  Text     `json:"header,omitzero"`
	Field   Text     `json:"field,omitzero"`
	TTL     Duration `json:"ttl"`
	OnAbort Text     `json:"on_abort,omitzero"`
	// Quoted sends the key as a structured-field string.
	Quoted bool `json:"quoted,omitzero"`
	// ReplayHeader is the response header with which the upstream marks a stored response.
	ReplayHeader Text `json:"replay_header,omitzero"`
}

func (k *UpstreamKey) setDefaults() { k.TTL = Duration(day) }

// SafeResend says which requests the upstream deduplicates by an id that the caller put in them.
type SafeResend struct {
	When Text     `json:"when"`
	TTL  Duration `json:"ttl"`
}

// Request is the template of a request that the sidecar makes itself.
type Request struct {
	Request Text        `json:"request,omitzero"`
	Headers Named[Text] `json:"headers,omitzero"`
	Body    *Node       `json:"body,omitzero"`
	Form    Named[Text] `json:"form,omitzero"`
	// An operation replaces the request, the body and the form on an upstream that has a protocol.
	Operation
}

// Line describes the request in a few words. It is empty if there is no request.
func (r Request) Line() string {
	if !r.HasOperation() {
		return r.Request.Value
	}
	return r.line()
}

// Lookup is a read that finds out whether an unknown effect happened.
type Lookup struct {
	Pos Pos `json:"-"`
	Request
	Found  Text      `json:"found"`
	Absent Text      `json:"absent,omitzero"`
	Result Text      `json:"result,omitzero"`
	Status int       `json:"status"`
	Settle *Duration `json:"settle,omitzero"`
	Owned  bool      `json:"owned,omitzero"`

	NextPage *NextPage `json:"next_page,omitzero"`
}

// NextPage says how a lookup continues through a paged listing.
type NextPage struct {
	When  Text        `json:"when"`
	Query Named[Text] `json:"query"`
}

func (l *Lookup) setDefaults() { l.Status = 200 }

// Poll is a read that follows a job, which a call or an undo step has begun.
type Poll struct {
	Pos Pos `json:"-"`
	Request
	When    Text     `json:"when,omitzero"`
	Done    Text     `json:"done"`
	Failed  Text     `json:"failed,omitzero"`
	Every   Duration `json:"every"`
	Timeout Duration `json:"timeout"`
}

func (p *Poll) setDefaults() { p.Every, p.Timeout = Duration(2*time.Second), Duration(time.Hour) }

// Step is one request of an undo.
type Step struct {
	Request
	When       Text  `json:"when,omitzero"`
	Done       Text  `json:"done,omitzero"`
	Retry      Text  `json:"retry,omitzero"`
	Repeatable *bool `json:"repeatable,omitzero"`
	Poll       *Poll `json:"poll,omitzero"`
}

// Undo reverses an effect, with one request or with Steps. With Steps, its own Done, Retry and
// Repeatable are their defaults.
type Undo struct {
	Pos Pos `json:"-"`
	Step
	Steps    []*Step `json:"steps,omitzero"`
	Read     Read    `json:"read,omitzero"`
	Require  Text    `json:"require,omitzero"`
	Order    Text    `json:"order,omitzero"`
	Attempts *int    `json:"attempts,omitzero"`

	Skip     Text      `json:"skip,omitzero"`
	NotFound *NotFound `json:"not_found,omitzero"`
}

// NotFound is a read that decides whether a 404 to an undo means that the resource is gone.
type NotFound struct {
	Read Read `json:"read"`
	Gone Text `json:"gone"`
}

// Schema is the file's JSON Schema, for editors. A test checks it against the types in this package.
//
//go:embed sidecar.schema.json
var Schema string
