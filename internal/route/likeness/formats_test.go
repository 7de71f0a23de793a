package likeness_test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
)

// mimeMail builds a mail as a library does, with a boundary, a Message-ID and a Date that depend on the send.
func mimeMail(send int, text, attachment string) string {
	return strings.NewReplacer("\n", "\r\n", "SEND", fmt.Sprint(send), "TEXT", text, "FILE", base64.StdEncoding.EncodeToString([]byte(attachment))).Replace(
		`Content-Type: multipart/mixed; boundary="outerSEND"
MIME-Version: 1.0
From: Shop <shop@example.org>
To: ann@example.org, bo@example.org
Subject: =?utf-8?q?Your_r=C3=A9sum=C3=A9?=
Date: Wed, 11 Feb 2026 12:00:0SEND +0000
Message-ID: <SEND@example.org>

--outerSEND
Content-Type: multipart/alternative; boundary="innerSEND"

--innerSEND
Content-Type: text/plain; charset=utf-8
Content-Transfer-Encoding: quoted-printable

TEXT
--innerSEND--
--outerSEND
Content-Type: application/pdf
Content-Disposition: attachment; filename="a.pdf"
Content-Transfer-Encoding: base64

FILE
--outerSEND--
`)
}

// envelope puts a text and a file into a body, with noise that depends on the send.
type envelope func(send int, text, file string) (contentType, body string)

func envelopes() map[string]envelope {
	return map[string]envelope{
		"raw mail": func(send int, text, file string) (string, string) {
			return "message/rfc822", mimeMail(send, text, file)
		},
		"base64url in JSON": func(send int, text, file string) (string, string) {
			return jsonType, `{"raw":"` + base64.URLEncoding.EncodeToString([]byte(mimeMail(send, text, file))) + `"}`
		},
		"base64 in a form": func(send int, text, file string) (string, string) {
			return formType, "Action=SendRawEmail&RawMessage.Data=" + url.QueryEscape(base64.StdEncoding.EncodeToString([]byte(mimeMail(send, text, file))))
		},
		"nested multipart": func(send int, text, file string) (string, string) {
			return fmt.Sprintf("multipart/form-data; boundary=outer%d", send), fmt.Sprintf(strings.ReplaceAll(`--outer%d
Content-Disposition: form-data; name="meta"

{"nonce":"n%[1]d","text":%q}
--outer%[1]d
Content-Disposition: form-data; name="files"
Content-Type: multipart/mixed; boundary=inner%[1]d

--inner%[1]d
Content-Disposition: file; filename="a.txt"

%[3]s
--inner%[1]d--
--outer%[1]d--`, "\n", "\r\n"), send, text, file)
		},
		"SOAP": func(send int, text, file string) (string, string) {
			return "text/xml", fmt.Sprintf(`<?xml version="1.0"?><p%d:Envelope xmlns:p%[1]d="urn:soap"><p%[1]d:Header><a:MessageID>m%[1]d</a:MessageID>
				<w:Security><w:UsernameToken u:Id="t%[1]d"><w:Username>ann</w:Username><w:Nonce>%[1]d</w:Nonce><u:Created>%[1]d</u:Created></w:UsernameToken></w:Security>
				</p%[1]d:Header><p%[1]d:Body><Text>%s</Text><File>%s</File></p%[1]d:Body></p%[1]d:Envelope>`, send, text, file)
		},
	}
}

func TestEveryFormatIsSeenThrough(t *testing.T) {
	const text = "The signed contract is attached."
	for name, wrap := range envelopes() {
		first := profile(wrap(1, text, "file1"))
		for want, second := range map[likeness.Degree]*likeness.Profile{
			likeness.SameValues: profile(wrap(2, text, "file1")),
			likeness.Reworded:   profile(wrap(2, "I have attached the signed contract.", "file1")),
			likeness.Different:  profile(wrap(2, text, "file2")),
		} {
			checkInvariants(t, first, second)
			if got := likeness.Compare(first, second); got != want {
				t.Errorf("%s: got %v, want %v: %v", name, got, want, likeness.Differences(first, second, nil))
			}
		}
	}
}

func largeEnvelopes() map[string]envelope {
	cases := envelopes()
	cases["many fields"] = func(send int, _, file string) (string, string) {
		return jsonType, fmt.Sprintf(`{"nonce":"n%d","rows":["%s"]}`, send, strings.ReplaceAll(file, "f", `","`))
	}
	return cases
}

func TestALargeBodyIsComparedByItsContent(t *testing.T) {
	half := strings.Repeat("0123456789abcdef", 2<<20/32)
	for name, wrap := range largeEnvelopes() {
		first := profile(wrap(1, "Attached.", half+"x"+half))
		if got := likeness.Compare(first, profile(wrap(2, "Attached.", half+"x"+half))); got != likeness.SameValues {
			t.Errorf("%s: with other noise it is %v", name, got)
		}
		if got := likeness.Compare(first, profile(wrap(1, "Attached.", half+"y"+half))); got != likeness.Different {
			t.Errorf("%s: with one other byte it is %v", name, got)
		}
	}
}

func TestDeepAndWideBodiesBecomeDigests(t *testing.T) {
	for name, build := range map[string]func(value string) (string, string){
		"deep JSON": func(v string) (string, string) {
			return jsonType, strings.Repeat("[", 1e5) + v + strings.Repeat("]", 1e5)
		},
		"deep XML": func(v string) (string, string) {
			return plainType, strings.Repeat("<a>", 1e5) + v + strings.Repeat("</a>", 1e5)
		},
		"wide XML": func(v string) (string, string) {
			return plainType, "<a>" + strings.Repeat("<b>1</b>", 1e5) + "<b>" + v + "</b></a>"
		},
		"wide form": func(v string) (string, string) { return formType, strings.Repeat("a=1&", 5e4) + "a=" + v },
		"long name": func(v string) (string, string) { return jsonType, `{"` + strings.Repeat("a", 1e5) + v + `":[1,2]}` },
		"many parts": func(v string) (string, string) {
			part := "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n" + strings.Repeat("word ", 100)
			return "multipart/form-data; boundary=b", strings.Repeat(part+"\r\n", 5000) + part + v + "\r\n--b--"
		},
	} {
		if got := likeness.Compare(profile(build("1")), profile(build("2"))); got != likeness.Different {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
