package tape

import (
	"testing"

	"golang.org/x/net/http/httpguts"
)

// A tape is refused, or all its answers can be written as HTTP.
func FuzzTapes(f *testing.F) {
	f.Add([]byte(`{"log":{"entries":[{"request":{"method":"POST","url":"https://u@a.test:1/b?c#d","postData":{"mimeType":"a/b","params":[{"name":"n","value":"v"}]}},
"response":{"status":201,"headers":[{"name":"X","value":"a\nb"}],"content":{"size":1,"mimeType":"text/plain","text":"YQ==","encoding":"base64"}}},
{"request":{"method":"GET","url":"data:,"}}]}}`))
	f.Add([]byte(`{"log":{"entries":[{"request":{"method":"POST","url":"http://a","postData":{"mimeType":"multipart/form-data","params":[{"name":"n","fileName":"f","contentType":"a/b; charset=gbk"}]}},
"response":{"status":200,"headers":[],"content":{"mimeType":"text/plain; charset=latin1; a=\"é\"","text":"日"}}}]}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		tape, err := parse(content)
		if err != nil {
			return
		}
		for _, track := range tape.recordings {
			if track.answer == nil {
				continue
			} else if track.answer.Status < 200 || track.answer.Status > 599 {
				t.Fatalf("the status is %d", track.answer.Status)
			}
			for _, field := range track.answer.Header {
				if !httpguts.ValidHeaderFieldName(field.Name) || !httpguts.ValidHeaderFieldValue(field.Value) {
					t.Fatalf("a header is %q", field)
				}
			}
		}
	})
}
