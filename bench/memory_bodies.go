package bench

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"hash/crc32"
	"net/http"
	"strconv"
	"strings"
)

const (
	jsonType      = "application/json"
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data; boundary=b"
	toolRoute     = "tool"
)

// sampleBody is a body of any size: a start, a unit that is repeated, and an end. The zero value is a short JSON object.
type sampleBody struct {
	contentType      string
	start, unit, end string // a # in the unit is its number
	// times multiplies the size.
	times            int
	gzipped, chunked bool
}

// message is a sampleBody of one size.
type message struct {
	sampleBody
	content       []byte
	plainChecksum uint32
}

func (s sampleBody) build(size int) message {
	content := []byte(cmp.Or(s.start, s.unit, "{}"))
	before, after, numbered := strings.Cut(s.unit, "#")
	for n := int64(0); s.unit != "" && len(content) < size*max(s.times, 1); n++ {
		content = append(content, before...)
		if numbered { // in an order that takes sorting
			content = append(strconv.AppendInt(content, n*7919%10_000_019, 36), after...)
		}
	}
	m := message{sampleBody: s, content: append(content, s.end...)}
	m.plainChecksum = crc32.ChecksumIEEE(m.content)
	if s.gzipped {
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		_, _ = w.Write(m.content) // a Buffer takes every write
		_ = w.Close()
		m.content = zipped.Bytes()
	}
	return m
}

func (m message) describeIn(header http.Header) {
	header.Set("Content-Type", cmp.Or(m.contentType, jsonType))
	if m.gzipped {
		header.Set("Content-Encoding", "gzip")
	}
}

func longText() sampleBody {
	return sampleBody{start: `{"kind":"order","text":"`, unit: "some words and a number, #. ", end: `"}`}
}

func crowdsOfLargeCalls() []memoryLoad {
	text := longText()
	gzipped, chunked := text, text
	gzipped.gzipped, chunked.chunked = true, true
	return []memoryLoad{
		{name: "40 replays", calls: 40, route: "plain", answer: text, replays: true},
		{name: "40 replays, decompressed", calls: 40, route: "plain", answer: gzipped, replays: true},
		{name: "8 requests", calls: 8, route: "plain", body: text},
		{name: "8 requests, chunked", calls: 8, route: "plain", body: chunked},
		{name: "8 requests, compressed", calls: 8, route: "plain", body: gzipped},
		{name: "8 requests, with `mark`", calls: 8, route: "marked", body: text},
		{name: "40 first answers", calls: 40, route: "plain", answer: text},
		{name: "40 first answers, chunked", calls: 40, route: "plain", answer: chunked},
	}
}

// awkwardCalls have bodies that would take many times their size if they were parsed whole.
func awkwardCalls() []memoryLoad {
	const (
		part     = "--b\r\nContent-Disposition: form-data; name=\"mark\"\r\n"
		mailHead = "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
		toolCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"order","arguments":`
	)
	wide := sampleBody{start: `{`, unit: `"#":0,`, end: `"":0}`}
	numbers := sampleBody{start: `{"a":[`, unit: `1,`, end: `1]}`}
	toolResult := sampleBody{start: `{"jsonrpc":"2.0","id":1,"result":{"content":[]}}`}
	loads := []memoryLoad{
		{name: "JSON, one text", route: "plain", body: longText()},
		{name: "JSON, one text, with `when`", route: "parsed", body: longText()},
		{name: "JSON, one name repeated", route: "plain", body: sampleBody{start: `{`, unit: `"":0,`, end: `"":0}`}},
		{name: "JSON, many names", route: "plain", body: wide},
		{name: "JSON, many names, with `mark`", route: "marked", body: wide},
		{name: "JSON, many names, with `when`", route: "parsed", body: wide},
		{name: "JSON, many numbers", route: "plain", body: numbers},
		{name: "JSON, many deep lists", route: "plain", body: sampleBody{start: `[`, unit: strings.Repeat("[", 190) + strings.Repeat("]", 190) + ",", end: `0]`}},
		{name: "form, many fields, with `mark`", route: "marked", body: sampleBody{contentType: formType, unit: "a&"}},
		{name: "form, one escaped text, with `mark`", route: "marked", body: sampleBody{contentType: formType, start: "a=", unit: "word+%41"}},
		{name: "4,500 parts, with `mark`", route: "marked", body: sampleBody{
			contentType: multipartType, unit: part + "\r\n" + strings.Repeat("x", largeBody/4500) + "\r\n", end: "--b--\r\n",
		}},
		{name: "XML, many attributes", route: "plain", body: sampleBody{contentType: "text/xml", start: "<a", unit: ` b=""`, end: "/>"}},
		{name: "XML, many elements, with `when`", route: "parsed", body: sampleBody{contentType: "text/xml", start: "<a>", unit: "<b>1</b>", end: "</a>"}},
		{name: "XML, one text", route: "plain", body: sampleBody{contentType: "text/xml", start: "<a>", unit: "word ", end: "</a>"}},
		{name: "mail, many parts", route: "plain", body: sampleBody{contentType: "message/rfc822", start: mailHead, unit: "--b\r\n\r\n\r\n", end: "--b--\r\n"}},
		{name: "mail, many header lines", route: "plain", body: sampleBody{contentType: "message/rfc822", start: mailHead + "--b\r\n", unit: "a:\r\n", end: "\r\n\r\n--b--\r\n"}},
		{name: "answer, many names, compressed", route: "plain", answer: sampleBody{start: wide.start, unit: wide.unit, end: wide.end, gzipped: true}},
		{name: "MCP, many numbers", route: toolRoute, body: sampleBody{start: toolCall + numbers.start, unit: numbers.unit, end: numbers.end + "}}"}, answer: toolResult},
		{name: "refused: MCP, many names", route: toolRoute, pastLimit: true, body: sampleBody{start: toolCall + wide.start, unit: wide.unit, end: wide.end + "}}"}},
		{name: "refused: MCP, a long batch", route: toolRoute, pastLimit: true, body: sampleBody{start: "[", unit: "0,", end: "0]"}},
		{name: "refused: a part's header lines, compressed", route: "plain", pastLimit: true, body: sampleBody{
			contentType: multipartType, start: part, unit: "a\r\n", end: "\r\n\r\n--b--\r\n", gzipped: true,
		}},
		{name: "refused: one field repeated, with `mark`", route: "marked", pastLimit: true, body: sampleBody{contentType: formType, unit: "mark&"}},
		{name: "refused: JSON, too deep", route: "plain", pastLimit: true, body: sampleBody{unit: "["}},
		{name: "refused: 120 MiB once decompressed", route: "plain", pastLimit: true, body: sampleBody{unit: strings.Repeat(" ", 1024), times: 4, gzipped: true}},
	}
	for i := range loads {
		loads[i].calls = 1
	}
	return loads
}
