package problem_test

import (
	"encoding/json"
	"encoding/xml"
	"reflect"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestEachFormatHasTheSameMembers(t *testing.T) {
	type difference struct {
		Place string `json:"place" xml:"place"`
		Was   string `json:"was"   xml:"was"`
		Now   string `json:"now"   xml:"now"`
	}
	type members struct {
		Title       string       `json:"title"       xml:"title"`
		Code        string       `json:"code"        xml:"code"`
		Status      int          `json:"status"      xml:"status"`
		Detail      string       `json:"detail"      xml:"detail"`
		Effect      string       `json:"effect"      xml:"effect"`
		Differences []difference `json:"differences" xml:"differences>i"`
	}
	p := problem.New(problem.PossibleDuplicate, "a <b> & é").About("e")
	p.Differences = []fingerprint.Difference{{Place: "header.a", Was: "1"}, {Place: "header.b", Now: "2"}}
	want := members{"Conflict", "possible-duplicate", 409, "a <b> & é", "e", []difference{{"header.a", "1", ""}, {"header.b", "", "2"}}}

	sdk := wire.Field{Name: "amz-sdk-invocation-id", Value: "1"}
	form := wire.Field{Name: "Content-Type", Value: "application/x-www-form-urlencoded; charset=utf-8"}
	signedForS3 := wire.Field{Name: "Authorization", Value: "AWS4-HMAC-SHA256 Credential=id/20260101/eu-west-1/s3/aws4_request, SignedHeaders=host"}
	for _, c := range []struct {
		request     wire.Header
		contentType string
		decode      func([]byte, any) error
	}{
		{wire.Header{sdk}, "application/problem+json", json.Unmarshal},
		{wire.Header{form, signedForS3}, "application/problem+json", json.Unmarshal},
		{wire.Header{sdk, form}, "application/problem+xml", xml.Unmarshal},
		{wire.Header{sdk, signedForS3}, "application/problem+xml", xml.Unmarshal},
		{wire.Header{sdk, {Name: "smithy-protocol", Value: "rpc-v2-cbor"}}, "application/cbor", cbor.Unmarshal},
	} {
		answer := p.ResponseTo(c.request)
		var got members
		err := c.decode(answer.Body, &got)
		if err != nil || answer.Header.Get("Content-Type") != c.contentType || !reflect.DeepEqual(got, want) {
			t.Errorf("%v is answered with %v %q (error: %v)", c.request, answer.Header, answer.Body, err)
		}
	}
}
