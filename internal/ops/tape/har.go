// Package tape writes a run as a HAR file, and answers calls from one, so that a recorded run becomes a test.
package tape

// HAR is a file in the HTTP Archive format, version 1.2. Fields that begin with an underscore are the sidecar's own, as the format allows.
type HAR struct {
	Log Log[Entry] `json:"log"`
}

type Log[E any] struct {
	Version string  `json:"version"`
	Creator Creator `json:"creator"`
	Entries []E     `json:"entries"`
}

type Creator struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type Entry struct {
	StartedDateTime string   `json:"startedDateTime"`
	Time            float64  `json:"time"`
	Request         Request  `json:"request"`
	Response        Response `json:"response"`
	Cache           struct{} `json:"cache"`
	Timings         Timings  `json:"timings"`
	Comment         string   `json:"comment,omitempty"`
	Origin          Origin   `json:"_sidecar,omitzero"`
}

// Origin says which effect an entry was.
type Origin struct {
	Upstream string `json:"upstream"`
	// Path is relative to the upstream's URL, so a tape still plays when that URL has changed.
	Path  string `json:"path"`
	Route string `json:"route"`
	Step  string `json:"step,omitempty"`
	// Scope is set if it is not the step. Repeat is true if the call had the header Sidecar-Repeat.
	Scope    string `json:"scope,omitempty"`
	Repeat   bool   `json:"repeat,omitempty"`
	Deferred bool   `json:"deferred,omitempty"`
}

// Timings are in milliseconds.
type Timings struct {
	Send    float64 `json:"send"`
	Wait    float64 `json:"wait"`
	Receive float64 `json:"receive"`
}

// Pair is a header, a cookie or a parameter.
type Pair struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type Request struct {
	Method      string    `json:"method"`
	URL         string    `json:"url"`
	HTTPVersion string    `json:"httpVersion"`
	Cookies     []Pair    `json:"cookies"`
	Headers     []Pair    `json:"headers"`
	QueryString []Pair    `json:"queryString"`
	PostData    *PostData `json:"postData,omitempty"`
	HeadersSize float64   `json:"headersSize"`
	BodySize    float64   `json:"bodySize"`
}

// PostData is a request's body, as Text or as Params.
type PostData struct {
	MimeType string `json:"mimeType"`
	Text     string `json:"text"`
	Params   []Pair `json:"params,omitempty"`
	Encoding string `json:"_encoding,omitempty"`
}

// Response is an entry's answer. Its Status is zero if there was none.
type Response struct {
	Status      int     `json:"status"`
	StatusText  string  `json:"statusText"`
	HTTPVersion string  `json:"httpVersion"`
	Cookies     []Pair  `json:"cookies"`
	Headers     []Pair  `json:"headers"`
	Content     Content `json:"content"`
	RedirectURL string  `json:"redirectURL"`
	HeadersSize float64 `json:"headersSize"`
	BodySize    float64 `json:"bodySize"`
}

// Content is an answer's body, decompressed. Text is nil if it was not saved.
type Content struct {
	Size     float64 `json:"size"`
	MimeType string  `json:"mimeType"`
	Text     *string `json:"text,omitempty"`
	Encoding string  `json:"encoding,omitempty"`
}
