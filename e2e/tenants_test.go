package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

type tenantsCall struct {
	query, body string
	headers     []string
}

func tenantsHeaders(headers ...string) tenantsCall { return tenantsCall{body: `{}`, headers: headers} }

func tenantsSigned(keyID, signature string) tenantsCall {
	return tenantsHeaders("X-Amz-Security-Token", signature, "Authorization",
		"AWS4-HMAC-SHA256 Credential="+keyID+"/20260101/eu-west-1/sqs/aws4_request, SignedHeaders=host, Signature="+signature)
}

func tenantsOAuth(token, try string) tenantsCall {
	return tenantsHeaders("Authorization", fmt.Sprintf(
		`OAuth oauth_consumer_key="app", oauth_nonce="n%[2]s", oauth_signature="s%[2]s%%3D", oauth_signature_method="HMAC-SHA1", oauth_timestamp="%[2]s", oauth_token=%[1]q`, token, try))
}

func tenantsMessageSignature(keyID, try string) tenantsCall {
	return tenantsHeaders("Signature-Input", fmt.Sprintf(`sig1=("@method" "@path");created=%s;keyid=%q`, try, keyID), "Signature", "sig1=:c2ln"+try+"=:")
}

func tenantsJWT(claims string) tenantsCall {
	encode := base64.RawURLEncoding.EncodeToString
	signature := sha256.Sum256([]byte(claims))
	return tenantsHeaders("Authorization", "Bearer "+encode([]byte(`{"alg":"HS256"}`))+"."+encode([]byte(claims))+"."+encode(signature[:]))
}

func TestOneKeyWithOtherCredentials(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config, routes := "upstreams:\n", "routes:\n"
	for _, mode := range []string{"strict", "credentials", "single"} {
		config += fmt.Sprintf("  %s: {url: %s/%[1]s, tenant: %[1]s, credentials: [header.X-Token, query.token, body.token, body.params.0]}\n", mode, api.URL)
		routes += fmt.Sprintf("  - {name: %s, upstream: %[1]s, match: 'POST /{case}'}\n", mode)
	}
	s := testbed.Start(t, strings.Replace(config, "tenant: strict, ", "", 1)+routes)
	h, form := tenantsHeaders, []string{"Content-Type", "application/x-www-form-urlencoded"}
	for i, tc := range []struct {
		name          string
		first, second tenantsCall
		same          bool
	}{
		{"Authorization", h("Authorization", "Bearer a"), h("Authorization", "Bearer b"), false},
		{"none, then some", h(), h("Authorization", "Bearer b"), false},
		{"some, then none", h("Authorization", "Bearer a"), h(), false},
		{"X-Api-Key", h("X-Api-Key", "a"), h("X-Api-Key", "b"), false},
		{"Api-Key", h("Api-Key", "a"), h("Api-Key", "b"), false},
		{"a cookie alone", h("Cookie", "s=a"), h("Cookie", "s=b"), false},
		{"a cookie beside an API key", h("Cookie", "s=a", "Api-Key", "k"), h("Cookie", "s=b", "Api-Key", "k"), false},
		{"a cookie beside a token", h("Cookie", "sid=a", "X-Vault-Token", "k"), h("Cookie", "sid=b", "X-Vault-Token", "k"), false},
		{"a cookie beside Authorization", h("Cookie", "s=a", "Authorization", "k"), h("Cookie", "s=b", "Authorization", "k"), true},
		{"a load balancer's cookie", h("Cookie", "s=a; _ga=1"), h("Cookie", "AWSALB=2; _ga=2; s=a"), true},
		{"X-Auth-Token", h("X-Auth-Token", "a"), h("X-Auth-Token", "b"), false},
		{"Private-Token", h("Private-Token", "a"), h("Private-Token", "b"), false},
		{"a subscription key", h("Ocp-Apim-Subscription-Key", "a"), h("Ocp-Apim-Subscription-Key", "b"), false},
		{"apikey", h("apikey", "a"), h("apikey", "b"), false},
		{"a token beside Authorization", h("Authorization", "k", "X-User-Token", "a"), h("Authorization", "k", "X-User-Token", "b"), false},
		{"a new OAuth 1 signature", tenantsOAuth("ada", "1"), tenantsOAuth("ada", "2"), true},
		{"another OAuth 1 token", tenantsOAuth("ada", "1"), tenantsOAuth("bob", "1"), false},
		{"a new Azure signature", h("Authorization", "SharedKey ada:c2ln=", "x-ms-date", "1"), h("Authorization", "SharedKey ada:b3Ro=", "x-ms-date", "2"), true},
		{"another Azure account", h("Authorization", "SharedKey ada:c2ln="), h("Authorization", "SharedKey bob:c2ln="), false},
		{"a new message signature", tenantsMessageSignature("ada", "1"), tenantsMessageSignature("ada", "2"), true},
		{"another message signer", tenantsMessageSignature("ada", "1"), tenantsMessageSignature("bob", "1"), false},
		{"a new JWT", tenantsJWT(`{"sub":"ada","iat":1,"jti":"1"}`), tenantsJWT(`{"sub":"ada","iat":2,"jti":"2"}`), true},
		{"another JWT subject", tenantsJWT(`{"sub":"ada","iat":1}`), tenantsJWT(`{"sub":"bob","iat":1}`), false},
		{"a signature in its own header", h("CB-ACCESS-KEY", "k", "CB-ACCESS-SIGN", "1", "CB-ACCESS-TIMESTAMP", "1"), h("CB-ACCESS-KEY", "k", "CB-ACCESS-SIGN", "2", "CB-ACCESS-TIMESTAMP", "2"), true},
		{"a listed header", h("X-Token", "a"), h("X-Token", "b"), false},
		{"a query", tenantsCall{query: "?token=a"}, tenantsCall{query: "?token=b"}, false},
		{"JSON", tenantsCall{body: `{"token":"a"}`}, tenantsCall{body: `{"token":"b"}`}, false},
		{"an item of a JSON array", tenantsCall{body: `{"params":["a",1]}`}, tenantsCall{body: `{"params":["b",1]}`}, false},
		{"a form", tenantsCall{body: "token=a", headers: form}, tenantsCall{body: "token=b", headers: form}, false},
		{"JSON called a form", tenantsCall{body: `{"token":"a"}`, headers: form}, tenantsCall{body: `{"token":"b"}`, headers: form}, false},
		{"a new AWS signature", tenantsSigned("AKIDONE", "aa"), tenantsSigned("AKIDONE", "bb"), true},
		{"another AWS key", tenantsSigned("AKIDONE", "aa"), tenantsSigned("AKIDTWO", "aa"), false},
	} {
		for _, mode := range []string{"strict", "credentials", "single"} {
			t.Run(tc.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				path := fmt.Sprintf("/%s/%03d", mode, i)
				send := func(c tenantsCall) testbed.Answer {
					return s.Call("POST", path+c.query, c.body, append([]string{"Idempotency-Key", path}, c.headers...)...)
				}
				first, second, sends := send(tc.first).Is(t, http.StatusCreated, "executed"), send(tc.second), 1
				switch {
				case tc.same || mode == "single":
					if second.Is(t, http.StatusCreated, "replayed").Body != first.Body {
						t.Errorf("the retry got %s, want %s", second.Body, first.Body)
					}
				case mode == "strict":
					refusalIs(t, second.IsProblem(t, http.StatusConflict, "credentials-changed"), "refused", false)
					if !strings.Contains(second.Body, "tenant") {
						t.Errorf("%s does not name the setting", second.Body)
					}
					if second.Effect() != "" || strings.Contains(second.Body, first.Effect()) {
						t.Errorf("the other caller was told of the first one's effect: %s", second.Body)
					}
				default:
					sends = 2
					second.Is(t, http.StatusCreated, "executed")
					if again := send(tc.second).Is(t, http.StatusCreated, "replayed"); again.Body != second.Body {
						t.Errorf("the second customer got %s, want %s", again.Body, second.Body)
					}
				}
				if again := send(tc.first).Is(t, http.StatusCreated, "replayed"); again.Body != first.Body {
					t.Errorf("the first customer got %s, want %s", again.Body, first.Body)
				}
				if seen := api.Seen("POST " + path); len(seen) != sends {
					t.Errorf("the upstream saw %d calls, want %d", len(seen), sends)
				}
			})
		}
	}
}

func TestTheTenantIsCheckedBeforeTheFingerprint(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: keyed, match: POST /keyed}
  - {name: lenient, match: POST /lenient, on_change: replay}
`))
	for _, path := range []string{"/api/keyed", "/api/lenient"} {
		s.Call("POST", path, `1`, "Idempotency-Key", "k", "Api-Key", "a").Is(t, http.StatusCreated, "executed")
		s.Call("POST", path, `2`, "Idempotency-Key", "k", "Api-Key", "b").IsProblem(t, http.StatusConflict, "credentials-changed")
	}
	api.Saw(t, "POST /keyed", "POST /lenient")
}

func TestATenantExpressionTellsCustomersApart(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`    tenant: ${request.headers["x-account"]}`+outcomesRoute))
	send := func(headers ...string) testbed.Answer { return s.Call("POST", "/api/orders", `{}`, headers...) }
	send("X-Account", "a", "Api-Key", "1").Is(t, http.StatusCreated, "executed")
	send("X-Account", "b", "Api-Key", "1").Is(t, http.StatusCreated, "executed")
	if a := send("X-Account", "a", "Api-Key", "2").Is(t, http.StatusCreated, "replayed"); a.Body != `{"id":1}` {
		t.Errorf("the first account got %s", a.Body)
	}
	send("Api-Key", "1").IsProblem(t, http.StatusBadRequest, "missing-key")
	api.Saw(t, "POST /orders", "POST /orders")
}

func TestCredentialsReachTheUpstreamAndNothingElse(t *testing.T) {
	t.Parallel()
	const secret = "hush-hush-" // every credential below begins with it
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if w.Header().Set("Set-Cookie", "s="+secret+"issued"); r.URL.Path == "/orders/lost" {
			testbed.Drop(w, r, n)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(`    credentials: [header.X-Token, query.token, body.token, body.params.0]
routes:
  - name: order
    match: POST /orders/{kind}
    undo: {request: "DELETE /orders/${response.body.id}"}
  - name: quoting
    match: POST /quoting
    key: ["request.body[request.query.token]"]
`))
	query := "?token=" + secret + "query"
	headers := []string{"Authorization", "Bearer " + secret + "bearer", "X-Api-Key", secret + "x", "Api-Key", secret + "api", "Cookie", "s=" + secret, "X-Token", secret + "own"}
	send := func(path, body string, more ...string) testbed.Answer {
		return s.Call("POST", "/api"+path+query, body, append(more, headers...)...)
	}
	send("/orders/json", `{"token":"`+secret+`json","params":["`+secret+`item"]}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	send("/orders/form", "token="+secret+"form", "Content-Type", "application/x-www-form-urlencoded").Is(t, http.StatusCreated, "executed")
	send("/orders/malformed", `{"token":"`+secret+`cut"`).Is(t, http.StatusCreated, "executed")
	send("/orders/lost", `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	refused := send("/quoting", `{}`).IsProblem(t, http.StatusBadRequest, "missing-key")
	proxied := rawSend(t, s, "POST http://user:"+secret+"url@"+strings.TrimPrefix(api.URL, "http://")+"/orders/x HTTP/1.1\r\nHost: x\r\n\r\n")
	proxied.IsProblem(t, http.StatusBadRequest, "bad-request")
	s.Kill()

	places := tenantsFiles(t, s.DataDir())
	places["the log"], places["the refusals"] = []byte(s.Log()), []byte(refused.Body+proxied.Body)
	for place, content := range places {
		if bytes.Contains(content, []byte(secret)) || bytes.Contains(content, []byte(base64.StdEncoding.EncodeToString([]byte(secret[:9])))) {
			t.Errorf("a credential is in %s", place)
		}
	}

	// They were kept all the same, for the undo.
	s.Serve()
	s.Abort("r")
	undo := api.Seen("DELETE /orders/1" + query)
	if len(undo) != 1 || undo[0].Header.Get("Authorization") != headers[1] || undo[0].Header.Get("X-Token") != secret+"own" {
		t.Errorf("the undo went out as %+v", api.Seen("DELETE"))
	}
}

// tenantsFiles reads every file below dir.
func tenantsFiles(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path], err = os.ReadFile(path)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("%s has %d files (error: %v)", dir, len(files), err)
	}
	return files
}
