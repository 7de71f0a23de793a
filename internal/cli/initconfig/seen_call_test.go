package initconfig

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// seen reads a call that is written as `METHOD URL BODY | Name: value -> STATUS BODY`. A URL with no host is on
// https://api.shop.test. A body that is not JSON is a form. With no arrow, no response came.
func seen(line string) SeenCall {
	request, response, isAnswered := strings.Cut(strings.TrimSpace(line), " -> ")
	parts := strings.Split(request, " | ")
	method, rest, _ := strings.Cut(parts[0], " ")
	target, body, _ := strings.Cut(rest, " ")
	if strings.HasPrefix(target, "/") {
		target = "https://api.shop.test" + target
	}
	parsed := must(url.Parse(target))
	call := SeenCall{Origin: must(wire.ParseOrigin(parsed.Scheme, parsed.Host)), Request: &wire.Request{Method: method, Target: parsed.RequestURI(), Body: []byte(body)}}
	if strings.HasPrefix(body, "{") || strings.HasPrefix(body, "[") {
		call.Request.Header = call.Request.Header.With("Content-Type", "application/json")
	} else if body != "" {
		call.Request.Header = call.Request.Header.With("Content-Type", "application/x-www-form-urlencoded")
	}
	for _, line := range parts[1:] {
		name, value, _ := strings.Cut(line, ": ")
		call.Request.Header = call.Request.Header.With(name, value)
	}
	if isAnswered {
		status, body, _ := strings.Cut(response, " ")
		call.Response = &wire.Response{Status: must(strconv.Atoi(status)), Header: wire.Header{{Name: "Content-Type", Value: "application/json"}}, Body: []byte(body)}
	}
	return call
}

func allSeen(lines string) (calls []SeenCall) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		calls = append(calls, seen(line))
	}
	return calls
}

func TestOnlyWhatIsPlainlyNoWriteIsLeftAlone(t *testing.T) {
	for want, lines := range map[string]string{
		"": `
			POST /v1/messages {"to": "+15550100", "body": "hi"}
			POST /messages {"messages": [{"to": "+15550100"}]}
			POST /cars/responses {"model": "estate"}
			POST /api/chat {"text": "hi"}
			POST /courses/7/completions {"user": 1}
			POST https://api.openai.com/v1/files
			POST https://api.openai.com/v1/threads/t1/messages {"role": "user"}
			POST https://api.anthropic.com/v1/messages/batches {"requests": []}
			POST /model/7/invoke {}
			POST /v1/logs {"hours": 3}
			POST /batch {"requests": []}
			POST /capture {"amount": 3}
			POST /api/1/store {}
			POST https://api.smith.langchain.com/datasets {}
			POST /users/ada/tokens {"name": "ci"}
			POST /grants {"grant_type": "research"}
			POST /search {"q": "a"} -> 201 {}
			POST /searches {}
			POST /search-jobs {}
			POST /list {}
			POST /list-items {}
			POST /getOrCreateUser {}
			POST /db/query {"sql": "INSERT INTO t VALUES (1)"}
			POST /db/query {"sql": "-- note\nupdate t set a = 1"}
			POST /query?q=DROP+TABLE+t
			POST /repos/a/b/contents/docs/search {}
			PUT /search {}
			POST /graphql {"query": "mutation { placeOrder { id } }"}
			POST /graphql {"query": "query A { a } mutation B { b }", "operationName": "B"}
			POST /graphql [{"query": "{ a }"}, {"query": "mutation { b }"}]
			POST /graphql {"documentId": "abc"}
			POST /alerts {"query": "{ a }", "name": "mine"}
			POST /rpc {"jsonrpc": "2.0", "method": "eth_sendRawTransaction"}
			POST /rpc [{"jsonrpc": "2.0", "method": "getA"}, {"jsonrpc": "2.0", "method": "pay"}]
			POST /mcp {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "query"}}
			POST /mcp {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "search_and_replace"}}
			POST /mcp {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "list_item_for_sale"}}
			POST /shop.Orders/Place | Content-Type: application/grpc
			POST / {} | X-Amz-Target: AmazonSQS.SendMessage
			GET https://api.telegram.org/bot123456:AAH-abc/sendMessage?text=hi`,
		aRead: `
			GET /orders
			HEAD /send
			POST /grpc.health.v1.Health/Check | Content-Type: application/grpc`,
		aModelCall: `
			POST http://127.0.0.1:4000/v1/chat/completions
			POST /v1/responses {"model": "m", "input": "hi"}
			POST /v1/embeddings {"model": "m", "input": ["hi"]}
			POST /v1/messages {"model": "m", "messages": []}
			POST https://x.openai.azure.com/openai/deployments/d/embeddings {"input": "hi"}
			POST /v1beta/models/gemini-pro:streamGenerateContent
			POST https://bedrock-runtime.eu-west-1.amazonaws.com/model/a.b-v1%3A0/invoke {}
			POST http://localhost:11434/api/generate {"model": "m", "prompt": "hi"}
			POST http://localhost:11434/api/chat {"model": "m", "messages": []}`,
		telemetry: `
			POST /v1/traces | Content-Type: application/x-protobuf
			POST /v1/metrics {"resourceMetrics": []}
			POST /opentelemetry.proto.collector.trace.v1.TraceService/Export | Content-Type: application/grpc
			POST https://api.smith.langchain.com/runs/multipart
			PATCH /api/runs/7 {} | User-Agent: langsmith-py/0.4
			POST https://telemetry.crewai.com:4319/v1/traces
			POST https://us.i.posthog.com/batch/ {}
			POST https://o1.ingest.sentry.io/api/42/envelope/
			POST https://api.openai.com/v1/traces/ingest {}`,
		aTokenRequest: `
			POST /identity grant_type=client_credentials
			POST /oauth2/v2.0/token
			POST /auth/login {}
			POST /graphql {"query": "mutation { login { token } }"}`,
		aGraphQLQuery: `
			POST /graphql {"query": "query Orders { orders { id } }"}
			POST /api {"query": "{ orders { id } }"}`,
		anMCPMessage: `
			POST /mcp {"jsonrpc": "2.0", "method": "initialize"}
			POST /mcp {"jsonrpc": "2.0", "method": "ping"} | Mcp-Session-Id: 1
			DELETE /mcp | Mcp-Session-Id: 1`,
		likeASearch: `
			POST /orders/search {"status": "open"}
			POST /index/_search {}
			POST /v1/databases/7/query {"filter": {"created_time": 1}}
			POST /v1/places:searchText {}`,
		likeARead: `
			POST /api/conversations.history channel=C1
			POST /getBalance {}
			POST / {} | X-Amz-Target: AmazonSQS.ReceiveMessage
			POST / Action=ListTopics&Version=2010-03-31
			POST /rpc {"jsonrpc": "2.0", "method": "eth_getBalance"}
			POST /shop.Orders/ListOrders | Content-Type: application/grpc
			POST /mcp {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "get_order"}}`,
	} {
		for line := range strings.Lines(strings.TrimSpace(lines)) {
			if got := ReasonNotAWrite(seen(line)); got != want || IsModelCall(seen(line)) != (want == aModelCall) {
				t.Errorf("%s gave %q, want %q", strings.TrimSpace(line), got, want)
			}
		}
	}
}
