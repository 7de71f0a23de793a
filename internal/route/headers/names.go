package headers

import (
	"slices"
	"strings"
)

// This file classifies a header by its name alone.
//
// A wrong guess has a different cost for each kind. If it says noise, a new call is replayed and never sent. If it says
// target, a retry is sent again. So both lists are narrow. A wrong credential or context only refuses a call.
//
// Targets are hashed into stored keys. A name that joins or leaves them needs a new ledger format.

type kind int

const (
	context kind = iota
	credential
	noise
	target
)

type class struct {
	kind kind
	// singleRequest is true of a header that describes only its own request, so no lookup or undo carries it.
	singleRequest bool
	// secret is true of noise that must be hidden from people.
	secret bool
}

var (
	plainContext   = class{kind: context}
	requestContext = class{kind: context, singleRequest: true}
	anyCredential  = class{kind: credential}
	plainNoise     = class{kind: noise, singleRequest: true}
	secretNoise    = class{kind: noise, singleRequest: true, secret: true}
	accountTarget  = class{kind: target}
	requestTarget  = class{kind: target, singleRequest: true}
)

const (
	authorization   = "authorization"
	cookie          = "cookie"
	awsSessionToken = "x-amz-security-token"
)

// isStandardCredential is true of the names that are credentials by convention, and not by a guess.
func isStandardCredential(name string) bool {
	return name == authorization || name == "x-api-key" || name == "api-key"
}

// classOf takes a name in lower case.
func classOf(name string) class {
	if known, ok := classOfKnown(name); ok {
		return known
	}
	switch words := strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' }); {
	case len(words) == 0:
		return plainContext
	case containsAny(name, "idempoten", "repeatability", "deduplication", "dedupe"), hasAnyPrefix(name, "if-"):
		return requestContext
	case hasAnyPrefix(name, "mcp-"): // these repeat the message, or name its session
		return plainNoise
	case isRequestProof(name, words):
		return secretNoise
	case isSendTime(words):
		return plainNoise
	case isPageToken(words):
		return requestContext
	case isCredential(words):
		return anyCredential
	case isTelemetry(name, words) && isAccount(words) && !hasAnyPrefix(name, "sec-"): // it could be either
		return plainContext
	case isTelemetry(name, words):
		return plainNoise
	case isAccount(words) || isSubject(words) || strings.HasSuffix(name, "on-behalf-of"):
		return accountTarget
	case isOperation(words):
		return requestTarget
	case hasAnyPrefix(name, "content-", "upload-", "x-upload-", "x-goog-upload-"):
		return requestContext
	}
	return plainContext
}

func classOfKnown(name string) (class, bool) {
	switch name {
	case authorization, cookie, awsSessionToken, "x-api-key", "api-key", "signature", "signature-input", "x-wsse", "x-forwarded-client-cert", "x-honeycomb-team":
		return anyCredential, true
	case "accept", "accept-language":
		return plainContext, true
	case "content-type", "prefer", "if", "lock-token", "depth", "overwrite", "slug", "last-event-id",
		"paypal-request-id": // it is an idempotency key, so another value may mean another call
		return requestContext, true

	// Connection, framing and encodings.
	case "host", "content-length", "content-encoding", "content-transfer-encoding", "accept-encoding", "accept-charset", "expect",
		"cache-control", "pragma", "priority", "upgrade-insecure-requests", "dnt", "max-forwards", "early-data", "mime-version",
		"content-md5", "content-digest", "repr-digest", "digest", "want-digest", "want-content-digest", "want-repr-digest",
		"x-amz-content-sha256", "x-amz-decoded-content-length", "x-amz-trailer", "x-goog-hash", "x-ms-content-sha256", "x-content-sha256":
		return plainNoise, true
	// Forwarding. X-Forwarded-Host and X-Forwarded-Prefix are context, since some servers choose a tenant by them.
	case "via", "forwarded", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-port", "x-forwarded-scheme",
		"x-forwarded-server", "x-forwarded-ssl", "x-original-forwarded-for", "x-real-ip", "x-client-ip", "true-client-ip",
		"x-scheme", "cdn-loop", "cf-connecting-ip", "cf-ipcountry", "cf-ray", "cf-visitor", "x-azure-ref", "x-vercel-id":
		return plainNoise, true
	// Trace context.
	case "traceparent", "tracestate", "baggage", "b3", "newrelic", "request-context", "correlation-context", "x-correlation-context",
		"x-ot-span-context", "singularityheader", "x-dynatrace", "ms-cv", "x-flow-id", "x-fapi-interaction-id":
		return plainNoise, true
	// Dates, client names and telemetry.
	case "date", "x-date", "x-amz-date", "x-ms-date", "x-goog-date", "x-oss-date", "x-acs-date", "x-sdk-date", "x-request-start", "x-queue-start",
		"user-agent", "origin", "referer", "x-requested-with", "x-goog-api-client", "x-client-info",
		"stripe-request-trigger", "x-twilio-client", "x-elastic-client-meta", "x-ms-return-client-request-id", "x-timeout", "x-deadline":
		return plainNoise, true
	case "dpop":
		return secretNoise, true

	case "stripe-context", "sudo", "from", "x-act-as", "x-run-as", "x-impersonate", "mscrmcallerid", "callerobjectid",
		"fiware-service", "fiware-servicepath", "amazon-advertising-api-scope",
		"content-profile", "accept-profile", "dropbox-api-arg", "dropbox-api-path-root", "dropbox-api-select-admin", "x-anchormailbox":
		return accountTarget, true
	case "x-amz-target", "soapaction", "x-http-method", "x-http-method-override", "x-method-override", "x-goog-upload-command",
		"destination", "x-amz-copy-source", "x-ms-copy-source":
		return requestTarget, true
	}
	return class{}, false
}

// isRequestProof is true of a value that a client makes anew for each request, such as a signature or a CSRF token.
func isRequestProof(name string, words []string) bool {
	if containsAny(name, "csrf", "xsrf", "captcha", "requestverification", "authenticity") {
		return true
	}
	last := words[len(words)-1]
	if len(words) > 1 && (strings.ContainsAny(last, "0123456789") || isAny(last, "method", "algorithm", "version")) { // X-Hub-Signature-256
		last = words[len(words)-2]
	}
	return isAny(last, "sign", "sig", "hmac", "otp", "totp") || hasAnySuffix(last, "signature", "nonce")
}

// isSendTime leaves out dates such as X-Delivery-Date, which are part of what a call asks for.
func isSendTime(words []string) bool {
	last, qualifier := lastTwo(words)
	switch last {
	case "timestamp", "ts":
		return !isAny(qualifier, "event", "schedule", "scheduled", "delivery", "start", "end", "expiry", "expiration", "effective")
	case "date", "time", "datetime":
		return isAny(qualifier, "request", "req", "client", "auth", "signature", "sent")
	case "at":
		return isAny(qualifier, "sent", "requested")
	}
	return false
}

func isPageToken(words []string) bool {
	last, qualifier := lastTwo(words)
	return last == "token" && isAny(qualifier, "page", "next", "continuation", "sync")
}

func isCredential(words []string) bool {
	if hasWord(words, "auth", "authorization", "authentication", "credential", "credentials", "jwt", "bearer", "pat", "pass", "passwd", "pwd", "passphrase", "passcode", "passkey") ||
		slices.ContainsFunc(words, func(word string) bool { return hasAnySuffix(word, "token", "secret", "password") }) {
		return true
	}
	noun, qualifier := headNoun(words, "id")
	switch noun {
	case "key":
		return !isAny(qualifier, "partition", "object", "cache", "surrogate", "sort", "row", "shard", "websocket")
	case "session": // under a product's name, a session's id is more often a label for telemetry
		return words[len(words)-1] == "session" || isAny(qualifier, "", "x", "user", "login")
	}
	return hasAnySuffix(noun, "apikey", "accesskey", "appkey", "authkey", "secretkey")
}

func isTelemetry(name string, words []string) bool {
	if hasAnyPrefix(name, "sec-", "x-stainless-", "x-stripe-client-", "amz-sdk-", "x-amz-sdk-", "x-amz-checksum-", "x-fern-", "x-sdk-", "x-envoy-", "l5d-",
		"x-datadog-", "x-b3-", "uberctx-", "ot-tracer-", "ot-baggage-", "x-newrelic-", "x-instana-", "sw8", "langsmith-", "jaeger-") ||
		containsAny(name, "traceparent", "tracestate", "telemetry", "user-agent", "useragent") {
		return true
	}
	if hasWord(words, "trace", "traceid", "spanid", "try", "retry", "retries", "attempt", "attempts") {
		return true
	}
	last, qualifier := lastTwo(words)
	if noun, _ := headNoun(words, "id", "uuid", "guid"); noun != last && isAny(noun, "request", "req", "correlation", "invocation", "span") {
		return true
	}
	switch last {
	case "version", "name", "platform", "os", "runtime", "language", "build":
		return isAny(qualifier, "client", "sdk", "app", "lib", "library", "package", "cli")
	case "timeout", "deadline":
		return isAny(qualifier, "request", "client", "server", "read", "grpc")
	}
	return false
}

// subjectOf returns a name's last noun, so X-Org-Id is about an organisation and X-Org-Locale is not.
func subjectOf(words []string) string {
	noun, _ := headNoun(words, "id", "ids", "uuid", "guid", "sid", "name", "slug", "code", "number", "domain", "handle", "alias", "email", "url")
	return noun
}

func isAccount(words []string) bool {
	return words[len(words)-1] == "subdomain" || isAny(subjectOf(words), "account", "subaccount", "org", "organization", "organisation", "tenant", "workspace",
		"shop", "store", "project", "team", "company", "business", "merchant", "site", "space", "namespace", "realm", "database", "environment")
}

// isSubject is true of a name that says for whom, or on what, a call acts within an account.
func isSubject(words []string) bool {
	return isAny(subjectOf(words), "customer", "seller", "user", "subscription", "schema", "bucket", "path", "file", "filepath", "folder")
}

// isOperation leaves out an operation's id, which is often a request id, and a clock's offset.
func isOperation(words []string) bool {
	noun, qualifier := headNoun(words, "name")
	return isAny(noun, "offset", "range", "operation", "action") && !isAny(qualifier, "timezone", "tz", "utc", "gmt", "time", "clock")
}

// headNoun gives the last word of a name and the word before that, once one of the suffixes is taken
// off. A suffix may be a word of its own, as in X-Org-Id, or the end of one, as in X-OrgID.
func headNoun(words []string, suffixes ...string) (noun, qualifier string) {
	noun, qualifier = lastTwo(words)
	if len(words) > 1 && slices.Contains(suffixes, noun) {
		return lastTwo(words[:len(words)-1])
	}
	for _, suffix := range suffixes {
		if stem, found := strings.CutSuffix(noun, suffix); found && stem != "" {
			return stem, qualifier
		}
	}
	return noun, qualifier
}

func lastTwo(words []string) (last, before string) {
	if len(words) > 1 {
		before = words[len(words)-2]
	}
	return words[len(words)-1], before
}

func isAny(word string, choices ...string) bool { return slices.Contains(choices, word) }

func hasWord(words []string, choices ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return isAny(word, choices...) })
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func hasAnySuffix(text string, suffixes ...string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(text, suffix) })
}
