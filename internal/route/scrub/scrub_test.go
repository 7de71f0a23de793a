package scrub_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func scrubbed(s *scrub.Scrubber, contentType, content string) string {
	body, _ := payload.Of(wire.Header{{Name: "Content-Type", Value: contentType}}, []byte(content), 1<<20)
	return string(s.Body(body).Content)
}

// In each body, «…» marks what must be hidden. All else must stay byte for byte.
func TestOnlySecretsAreHidden(t *testing.T) {
	const long = "abcdefghijklmnop1234"
	for contentType, bodies := range map[string][]string{
		"application/json": {
			`{ "new_password" : "«a\"b»", "passwordConfirmation":"«x»", "password_set": true, "password_expires_at": "2030"}`,
			`{"SecretAccessKey":"«x»","AccessKeyId":"AKIA1","SecretId":"arn","SecretString":"«x»","apikey":"«x»","key":"PROJ-1","public_key":"pk"}`,
			`{"token":"USDC","sellToken":"ETH","deviceToken":"«` + long + `»","access_token":"«x»","token_type":"bearer","max_tokens":4096}`,
			`{"NextToken":"` + long + `","ClientToken":"` + long + `","next_page_token":"` + long + `"}`,
			`{"api_keys":["«a»","«b»"],"credentials":{"user":"ada","password":"«x»"},"after":"x"}`,
			`{"text":"{\"client_secret\":\"«x»\"}"}`,
			`{"note":"pay with «4242-4242-4242-4242» or «3782 822463 10005».","id":"4242424242424241","x":0.4242424242424242,"at":1767225600000}`,
			`{"id":"ch_4242424242424242","uuid":"42424242-4242-4242-4242-424242424242","flake":4242424242424242428}`,
			`{"url":"https://a.test/x?page=2&sig=«s»&X-Amz-Signature=«s»#id_token=«s»","db":"redis://:«pw»@cache"}`,
			`{"hook":"https://discord.test/api/webhooks/123456789012345678/«` + long + `»","doc":"https://docs.test/d/` + long + `"}`,
			`{"said":"use Bearer «` + long + `» or «sk_` + `live_` + long + `»; the bearer responsibilities stay, as does task-` + long + `"}`,
			`{"session_id":"«` + long + `»","hmac_key":"«` + long + `»","Key":"reports/2030-01/summary.pdf","idempotency_key":"` + long + `","user_pass":"«x»","recovery_codes":["«1»"]}`,
			`{"secret":{"value":"«x»","id":"s1"},"api_keys":[{"value":"«a»"},{"value":"«b»"}],"env":[{"name":"DB_PASSWORD","value":"«x»"},{"name":"PORT","value":"80"}]}`,
			`{"db":"Server=x;Password=«pw»;Port=1","query":"mutation { login(user: \"ada\", password: \"«pw»\") }"}`,
			`{"password":"«cut of`,
		},
		"application/x-www-form-urlencoded": {"a=b+c&user%5Bpassword%5D=«x»&flag&card[cvc]=«123»"},
		"text/xml":                          {`<a:Password Type="text">«x»</a:Password><Name>ada</Name><ApiKey>«<![CDATA[x]]>»</ApiKey>`, `<u id="1" password="«x»"/><field name="password">«x»</field>`},
		"text/event-stream":                 {"event: done\ndata: {\"api_key\":\"«x»\",\"n\":1}\n\n"},
		"text/plain":                        {"oauth_token=«x»&confirmed=true", `The mail says "password": "swordfish".`, "«-----BEGIN PRIVATE KEY-----\nx\n-----END PRIVATE KEY-----»\n"},
		"multipart/form-data; boundary=b": {"--b\r\nContent-Disposition: form-data; name=\"secret\"\r\n\r\n«x»\r\n" +
			"--b\r\nContent-Disposition: form-data; name=\"meta\"\r\n\r\n{\"password\":\"«x»\"}\r\n--b--\r\n"},
	} {
		hidden := scrub.Hidden
		if strings.Contains(contentType, "urlencoded") {
			hidden = wire.Escape(hidden)
		}
		for _, marked := range bodies {
			var content, want string
			for i, piece := range strings.Split(strings.ReplaceAll(marked, "»", "«"), "«") {
				content += piece
				want += map[bool]string{false: piece, true: hidden}[i%2 == 1]
			}
			got := scrubbed(new(scrub.Scrubber), contentType, content)
			if strings.TrimSuffix(got, `"`) != strings.TrimSuffix(want, `"`) {
				t.Errorf("got  %s\nwant %s", got, want)
			}
			if again := scrubbed(new(scrub.Scrubber), contentType, got); again != got {
				t.Errorf("scrubbed twice, %s becomes %s", got, again)
			}
		}
	}
}

func TestAKnownSecretIsHiddenInEverySpelling(t *testing.T) {
	const secret = "a/b+c=d0123"
	s := new(scrub.Scrubber)
	echoes := `{"a":"a\/b\u002Bc\u003dd0123","b":"see /x?y=a%2Fb%2Bc%3Dd0123.","c":"a/b+c=d01234"}`
	s.AddMatching(echoes, len(secret), func(candidate string) bool { return candidate == secret })
	if got := scrubbed(s, "application/json", echoes); got != `{"a":"[hidden]","b":"see /x?y=[hidden].","c":"[hidden]4"}` {
		t.Errorf("got %s", got)
	}
}

func FuzzBody(f *testing.F) {
	f.Add(`{"password":"x","n":[4242424242424242,"https://a:b@c/hook/0123456789abcdefg?token=1"]}`, false)
	f.Add("data: {\"token\":\"\\ud800\"}\n<a>b</a>", true)
	f.Fuzz(func(t *testing.T, content string, forSharing bool) {
		for _, contentType := range []string{"application/json", "text/plain", "application/x-www-form-urlencoded"} {
			s := &scrub.Scrubber{ForSharing: forSharing}
			s.Learn(wire.Header{{Name: "Location", Value: content}}, payload.Body{Content: []byte(content)})
			got := scrubbed(s, contentType, content)
			if contentType == "application/json" && strings.HasPrefix(content, "{") && json.Valid([]byte(content)) && !json.Valid([]byte(got)) {
				t.Errorf("%s is no longer JSON: %s", content, got)
			}
		}
	})
}
