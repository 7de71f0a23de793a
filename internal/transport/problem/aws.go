package problem

import (
	"encoding/xml"
	"net/http"
	"regexp"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// An AWS SDK parses an error in its service's protocol, whatever the Content-Type says, and fails on
// a body in another format. So the format of a problem follows the protocol of the request.

const cborProtocol = "rpc-v2-cbor"

// restXMLScope matches the end of a signature's credential scope for the services that speak REST with XML.
var restXMLScope = regexp.MustCompile(`/(s3|s3express|s3-outposts|s3-object-lambda|route53|cloudfront)/aws4_request`)

// isFromAWSSDK is false of a request that a program signed by itself, which reads JSON like any other caller.
func isFromAWSSDK(request wire.Header) bool {
	return request.Get("Amz-Sdk-Invocation-Id") != ""
}

func (p *Problem) awsResponse(request wire.Header) *wire.Response {
	adapted := *p
	if p.Status >= http.StatusInternalServerError && p.RetryAfter == 0 { // these SDKs retry a 5xx, and read no hint
		adapted.Status = http.StatusConflict
	}
	var r *wire.Response
	switch {
	case request.Get("Smithy-Protocol") == cborProtocol:
		r = adapted.cborResponse()
	case expectsXML(request):
		r = adapted.xmlResponse()
	default:
		r = adapted.jsonResponse()
	}
	r.Header = append(r.Header, wire.Field{Name: "X-Amzn-Errortype", Value: string(p.Code)})
	return r
}

// expectsXML is true of the query, ec2 and rest-xml protocols.
func expectsXML(request wire.Header) bool {
	return strings.HasPrefix(request.Get("Content-Type"), "application/x-www-form-urlencoded") ||
		restXMLScope.MatchString(request.Get("Authorization"))
}

// cborResponse has the same members as the JSON.
func (p *Problem) cborResponse() *wire.Response {
	body, _ := cbor.Marshal(p.document()) // strings and numbers always encode
	r := p.response("application/cbor", body)
	r.Header = append(r.Header, wire.Field{Name: "Smithy-Protocol", Value: cborProtocol})
	return r
}

// xmlDocument is the XML format of RFC 9457, appendix B, with the extension Error that AWS SDKs read.
type xmlDocument struct {
	XMLName     xml.Name        `xml:"urn:ietf:rfc:7807 problem"`
	Type        string          `xml:"type"`
	Title       string          `xml:"title"`
	Code        Code            `xml:"code"`
	Status      int             `xml:"status"`
	Detail      string          `xml:"detail"`
	Effect      string          `xml:"effect,omitempty"`
	Differences *xmlDifferences `xml:"differences"`
	Result      *Result         `xml:"result"`
	AWSCode     Code            `xml:"Error>Code"`
	AWSMessage  string          `xml:"Error>Message"`
}

type xmlDifferences struct {
	Items []fingerprint.Difference `xml:"i"`
}

func (p *Problem) xmlResponse() *wire.Response {
	d := xmlDocument{
		Type: problemType, Title: http.StatusText(p.Status), Code: p.Code, Status: p.Status, Detail: p.Detail, Effect: p.Effect,
		Result: p.Result, AWSCode: p.Code, AWSMessage: p.Detail,
	}
	if p.Differences != nil {
		d.Differences = &xmlDifferences{p.Differences}
	}
	body, _ := xml.Marshal(d) // strings and numbers always encode
	return p.response("application/problem+xml", append([]byte(xml.Header), body...))
}
