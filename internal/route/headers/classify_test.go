package headers_test

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func sort(rules headers.Rules, pairs ...string) headers.Classified {
	var header wire.Header
	for pair := range slices.Chunk(pairs, 2) {
		header = append(header, wire.Field{Name: pair[0], Value: pair[1]})
	}
	return rules.Classify(header)
}

func kindOf(rules headers.Rules, name string) string {
	s, kind := sort(rules, name, "value"), "noise"
	switch {
	case len(s.Credentials) > 0:
		kind = "credential"
	case len(s.Secrets) > 0:
		kind = "uncompared secret"
	case len(s.Targets) > 0:
		kind = "target"
	case len(s.Context) > 0:
		kind = "context"
	}
	if len(s.Carried) > 0 {
		kind += ", carried"
	}
	return kind
}

func TestEachNameHasItsKindInAnyCase(t *testing.T) {
	for want, names := range map[string]string{
		"credential": `Authorization X-Api-Key apikey Cookie Private-Token X-Auth-Token X-Auth-Email Ocp-Apim-Subscription-Key X-Functions-Key DD-API-KEY
			X-Shopify-Access-Token X-Postmark-Account-Token X-MBX-APIKEY CF-Access-Client-Secret X-Session-Id X-Project-Key X-HMAC-Access-Key X-SDK-Key
			X-SFDC-Session X-PAT X-Passcode`,
		"uncompared secret": `X-Amz-Security-Token Signature`,
		"target, carried": `X-Org-Id Xero-Tenant-Id Stripe-Account Stripe-Context OpenAI-Organization OpenAI-Project X-Scope-OrgID X-Goog-User-Project Sudo On-Behalf-Of
			login-customer-id X-Vault-Namespace X-Shopify-Shop-Domain Dropbox-API-Arg Dropbox-API-Select-User X-Forwarded-User X-File-Name Content-Profile tenant_id
			X-Subdomain X-MSYS-SUBACCOUNT X-Mailgun-On-Behalf-Of`,
		"target": `Range Content-Range Upload-Offset X-Goog-Upload-Offset X-Amz-Target SOAPAction X-HTTP-Method-Override X-TC-Action Destination`,
		"context, carried": `Accept Accept-Language Stripe-Version anthropic-beta X-GitHub-Api-Version X-Delivery-Date X-Org-Locale X-Operation-Id X-Client-Id
			X-Partition-Key X-Max-Tokens X-Priority X-Source X-Agent-Session-Id X-Event-Timestamp X-Timezone-Offset X-Forwarded-Host X-Envoy-Tenant -`,
		"context": `If-Match If-None-Match If-Unmodified-Since Prefer Content-Type Content-Disposition X-Idempotency-Key PayPal-Request-Id X-Next-Page-Token Upload-Length`,
		"noise": `Host Content-Length Accept-Encoding Content-MD5 Via X-Forwarded-For traceparent baggage b3 X-B3-SpanId sentry-trace x-datadog-tags uber-trace-id
			X-Amzn-Trace-Id X-Cloud-Trace-Context elastic-apm-traceparent X-Request-Id X-RequestID X-Correlation-Id x-ms-client-request-id X-Account-Request-Id
			Date X-Amz-Date X-Timestamp X-Request-Time X-Retry-Count X-Attempt amz-sdk-request X-CSRF-Token X-XSRF-TOKEN X-CSRFToken X-Nonce X-Signature
			X-Auth-Signature X-Auth-Timestamp X-Hub-Signature-256 OK-ACCESS-SIGN DPoP User-Agent X-Amz-User-Agent X-Stainless-OS X-Stripe-Client-User-Agent
			X-Client-Version Sec-Fetch-Mode Sec-Fetch-Site Mcp-Protocol-Version Mcp-Param-Account Sidecar-Run Connection`,
	} {
		for name := range strings.FieldsSeq(names) {
			for _, spelling := range []string{name, strings.ToLower(name), strings.ToUpper(name)} {
				if got := kindOf(headers.Rules{}, spelling); got != want {
					t.Errorf("%s is %s, want %s", spelling, got, want)
				}
			}
		}
	}
}

func TestSettingsOverrideAGuessButNeverAKnownCredential(t *testing.T) {
	rules := headers.Rules{
		Keys: []string{"X-Client-Token"}, Credentials: []string{"X-Pin"}, Fingerprinted: []string{"X-Mode", "X-Request-Id"},
		Ignored: []string{"X-Org-Id", "X-Mood", "X-Step-Token", "Authorization", "X-Pin", "Cookie"},
	}
	for name, want := range map[string]string{
		"x-client-token": "noise", "X-Pin": "credential", "X-Mode": "noise, carried", "X-Request-Id": "noise", "X-Org-Id": "noise", "X-Mood": "noise",
		"X-Step-Token": "uncompared secret", "Authorization": "credential", "Cookie": "credential",
	} {
		if got := kindOf(rules, name); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	if got := sort(rules, "X-Api-Key", "k", "Cookie", "s=1").Credentials; len(got) != 1 {
		t.Errorf("beside an API key, ignored cookies give %v", got)
	}
	if got := sort(headers.Rules{Credentials: []string{"Cookie"}}, "Authorization", "k", "Cookie", "s=1").Credentials; len(got) != 2 {
		t.Errorf("beside Authorization, listed cookies give %v", got)
	}
}

func TestOrderAndRepetitionDoNotMatter(t *testing.T) {
	a := sort(headers.Rules{}, "X-B", "1", "X-A", "1", "x-a", "2", "Cookie", "b=2", "Cookie", "a=1; __cf_bm=1")
	b := sort(headers.Rules{}, "X-A", "1, 2", "X-B", "1", "Cookie", "a=1; csrftoken=9; b=2")
	if !slices.Equal(a.Context, b.Context) || !slices.Equal(a.Credentials, b.Credentials) || len(a.Context) != 2 || len(a.Credentials) != 1 {
		t.Errorf("got %+v and %+v", a, b)
	}
}

func jwt(claims string) string {
	return "Bearer " + base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"ES256"}`)) + "." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
}

// In each pattern, OWNER names the caller and TRY changes with every signature.
func TestASignedCredentialIsComparedByItsOwner(t *testing.T) {
	fill := func(pattern, owner, try string) string {
		filled := strings.NewReplacer("OWNER", owner, "TRY", try).Replace(pattern)
		if strings.HasPrefix(filled, "{") {
			filled = jwt(filled)
		}
		return headers.StablePart(filled)
	}
	for _, pattern := range []string{
		"AWS4-HMAC-SHA256 Credential=OWNER/2026010TRY/eu/sqs/aws4_request, SignedHeaders=host, Signature=TRY",
		"TC3-HMAC-SHA256 Credential=OWNER/2026-01-0TRY/cvm/tc3_request, SignedHeaders=host, Signature=TRY",
		"HMAC-SHA256 Credential=OWNER&SignedHeaders=date;host&Signature=TRY=",
		`OAuth oauth_consumer_key="app",oauth_token="OWNER",oauth_nonce="TRY",oauth_timestamp="TRY",oauth_signature="TRY"`,
		`Hawk id="OWNER", ts="TRY", nonce="TRY", mac="TRY="`,
		`Digest username="OWNER", realm="api", nonce="TRY", nc=0000000TRY, cnonce="TRY", response="TRY"`,
		`Signature keyId="OWNER",algorithm="rsa-sha256",headers="date",signature="TRY"`,
		"EG1-HMAC-SHA256 client_token=app;access_token=OWNER;timestamp=TRY;nonce=TRY;signature=TRY",
		`UsernameToken Username="OWNER", PasswordDigest="TRY", Nonce="TRY", Created="TRY"`,
		"SharedKey OWNER:TRY=", "hmac OWNER:TRY=:TRY:TRY", "HMAC app:OWNER:TRY",
		`{"sub":"OWNER","iat":TRY,"exp":TRY,"jti":"TRY"}`, `{"iss":"OWNER","iat":TRY}`, `{"sub":"ada","org":"OWNER","exp":TRY}`,
	} {
		if fill(pattern, "ada", "1") != fill(pattern, "ada", "2") {
			t.Errorf("a new signature is another caller in %s", pattern)
		}
		if fill(pattern, "ada", "1") == fill(pattern, "bob", "1") {
			t.Errorf("two callers are one in %s", pattern)
		}
	}
	// Here the part that changes is all that tells two callers apart.
	for _, pattern := range []string{
		"Bearer TRY", "Basic TRY==", "Key team:TRY", "Bearer 1:TRY", `Token token="TRY"`, "HMAC signature=TRY, algorithm=sha256", "HMAC :TRY",
		`{"iss":"auth","jti":"TRY"}`, `{"exp":TRY}`, `{"sub":"ada","sid":"TRY"}`,
	} {
		if fill(pattern, "", "1") == fill(pattern, "", "2") {
			t.Errorf("two callers are one in %s", pattern)
		}
	}
}

func FuzzSort(f *testing.F) {
	f.Add("X-Org-Id", "a")
	f.Add("Authorization", `Hawk id="a", mac="b"`)
	f.Add("Cookie", "a=eyJ.b.c; =;")
	f.Fuzz(func(t *testing.T, name, value string) {
		s := sort(headers.Rules{}, name, value)
		if len(s.Secrets)+len(s.Targets)+len(s.Context) > 1 || len(s.Secrets) > 0 && (len(s.Carried) > 0 || !headers.IsSecret(name)) {
			t.Errorf("%q is sorted as %+v", name, s)
		}
	})
}
