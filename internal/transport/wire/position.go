package wire

import (
	"crypto/sha256"
	"strings"
)

// MaxRunLength is the most characters that a run's id has.
const MaxRunLength = 255

// Position says where in an agent's work a call was made. Any field can be empty.
type Position struct {
	// Agent is the caller's name in `access`, or "". Run is the id that the ledger has.
	Agent     string
	Run, Step string
	// Token is the SHA-256 of the token that the caller has sent, if any. It is never stored.
	Token [sha256.Size]byte
	// Scope is the part of the step that the code chose. Under `key: auto`, only calls in one scope are compared.
	Scope string
	// Attempt names one execution of some code. Invocation spans the attempts that continue one another, such as
	// a model's responses in one turn.
	Attempt, Invocation string
	// Turn is set if the run is a chat that only a framework named.
	Turn string
	// Repeat is the id of an effect that the call means to do again.
	Repeat string
	// Savepoint is a path of names, such as trip/hotel. A rollback undoes the effects at or below one.
	Savepoint string
	// Within is the id of an effect that is a function, if that function makes the call.
	Within string
}

const (
	runUserPrefix    = "run-"
	launchUserPrefix = "program-"
	// MaxProxyUserLength is in bytes, and has room for a launch's id and a run's.
	MaxProxyUserLength = 4*MaxRunLength + 64
)

// ProxyUser is what a proxy user name says: `run-ID`, `program-ID` or `program-ID.run-ID`.
type ProxyUser struct {
	// Launch names one start of a program by `sidecar run`.
	Launch, Run string
	// HasRun tells a name that has an empty run from a name that has none.
	HasRun bool
}

// ParseProxyUser gives the zero value for a name of any other form.
func ParseProxyUser(name string) (u ProxyUser) {
	if rest, launched := strings.CutPrefix(name, launchUserPrefix); launched {
		u.Launch, name, _ = strings.Cut(rest, ".")
	}
	if run, named := strings.CutPrefix(name, runUserPrefix); named {
		u.Run, u.HasRun = run, true
	}
	return u
}

// LaunchUser is the proxy user name of a program that `sidecar run` starts. run may be empty.
func LaunchUser(launch, run string) string {
	if run == "" {
		return launchUserPrefix + launch
	}
	return launchUserPrefix + launch + "." + runUserPrefix + run
}
