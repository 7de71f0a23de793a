package initconfig

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file tells writes from other calls. A write that is taken for anything else is unguarded, so each rule is narrow.

// The reasons why a call is not a write.
const (
	aRead         = "a read"
	aModelCall    = "a model call"
	telemetry     = "telemetry"
	aTokenRequest = "a token request"
	aGraphQLQuery = "a GraphQL query"
	anMCPMessage  = "an MCP message that calls no tool"
	likeASearch   = "looks like a search"
	likeARead     = "looks like a read"
)

// ReasonNotAWrite is "" for a write, and otherwise a short phrase, such as "a read" or "telemetry".
// The response may be nil. It matters only in one case: a 201 makes a write of what looks like a search or a read.
func ReasonNotAWrite(call SeenCall) string { return parseCall(call).reasonNotAWrite() }

// IsModelCall reports whether a call asks a model for text, embeddings, speech or an image.
func IsModelCall(call SeenCall) bool { return parseCall(call).isModelCall() }

func (c *parsedCall) reasonNotAWrite() string {
	switch {
	case wire.IsRead(c.Request.Method) && !c.sendsByGET():
		return aRead
	case c.isModelCall():
		return aModelCall
	case c.isTelemetry():
		return telemetry
	case c.Request.Method == http.MethodDelete && c.hasMCPHeader():
		return anMCPMessage
	case c.Request.Method != http.MethodPost:
		return ""
	case c.isTokenRequest():
		return aTokenRequest
	}
	if m := c.message(); m.protocol != "" {
		return m.reasonNotAWrite()
	}
	switch a := c.action(); {
	case c.status() == http.StatusCreated, a.name != "" && !isReadOperation(a.name):
		return ""
	case a.name != "":
		return likeARead
	}
	return c.reasonByPath()
}

func (m message) reasonNotAWrite() string {
	switch {
	case m.isUnreadable, slices.ContainsFunc(m.operations, func(name string) bool { return m.reasonByName(name) == "" }):
		return ""
	case m.operations != nil:
		return m.reasonByName(m.operations[0])
	case m.protocol == wire.GraphQL:
		return aGraphQLQuery
	case m.protocol == wire.MCP:
		return anMCPMessage
	default:
		return ""
	}
}

// reasonByName judges one of the message's operations.
func (m message) reasonByName(name string) string {
	switch {
	case m.protocol != wire.MCP && isSignIn(name):
		return aTokenRequest
	case m.protocol == wire.GRPC && (strings.HasPrefix(name, "grpc.health.") || strings.HasPrefix(name, "grpc.reflection.")):
		return aRead
	case m.protocol != wire.GraphQL && isReadOperation(name):
		return likeARead
	default:
		return ""
	}
}

var (
	botSend = regexp.MustCompile(`^/bot\d+:[^/]+/(send|forward|copy)[A-Z]\w+$`)
	// writingStatement is SQL or Cypher that a path called "query" may take.
	writingStatement = regexp.MustCompile(`(?i)(\b|\\[nrt])(insert|update|upsert|delete|merge|create|drop|alter|truncate|replace|grant|revoke|call|exec|execute|copy|set|into|mutation)\b`)
)

// sendsByGET is true of the chat APIs that also take a message as a GET.
func (c *parsedCall) sendsByGET() bool {
	return c.Request.Method == http.MethodGet && (c.pathEndsIn("/chat.postMessage") || botSend.MatchString(c.path.String()))
}

// isBelowContents is true if the last segment may be the name of a file in a repository.
func (c *parsedCall) isBelowContents() bool { return slices.Index(c.path, "contents") > 1 }

func (c *parsedCall) reasonByPath() string {
	last := strings.TrimSuffix(c.lastSegment(), ".json")
	switch all := words(last[strings.LastIndex(last, ":")+1:]); {
	case !isReadSegment(last), c.isBelowContents():
		return ""
	case slices.Contains(all, "query") && writingStatement.MatchString(strings.ReplaceAll(wire.Unescape(c.Request.Query()+" "+string(c.body.Content)), "+", " ")):
		return ""
	case slices.Contains(all, "search"), slices.Contains(all, "query"):
		return likeASearch
	default:
		return likeARead
	}
}

var (
	geminiMethod = regexp.MustCompile(`/(models|tunedModels|endpoints)/[^/]+:(generateContent|streamGenerateContent|embedContent|batchEmbedContents|countTokens|predict|rawPredict|streamRawPredict)$`)
	bedrockPath  = regexp.MustCompile(`^/model/.+/(invoke|invoke-with-response-stream|converse|converse-stream|count-tokens)$`)
)

// isModelCall goes by the path alone only where no other kind of API has that path. An SMS API has /messages too.
func (c *parsedCall) isModelCall() bool {
	if c.Request.Method != http.MethodPost {
		return false
	}
	// Azure names the model in the path.
	hasModel := c.has("model") || strings.Contains(c.path.String(), "/openai/deployments/") || c.isIn("api.openai.com", "api.anthropic.com")
	switch {
	case c.pathEndsIn("/chat/completions", "/fim/completions", "/messages/count_tokens", "/audio/transcriptions", "/audio/translations"),
		geminiMethod.MatchString(c.path.String()):
		return true
	case bedrockPath.MatchString(c.path.String()):
		return strings.HasPrefix(c.Origin.Host(), "bedrock-runtime") || c.has("messages") || strings.Contains(c.Request.Header.Get("Authorization"), "/bedrock/")
	case !hasModel:
		return false
	case c.pathEndsIn("/messages", "/chat"):
		return c.has("model", "messages") || c.isIn("api.anthropic.com") && c.path.String() == "/v1/messages"
	case c.pathEndsIn("/completions", "/api/generate", "/images/generations"):
		return c.has("prompt")
	case c.pathEndsIn("/responses", "/responses/compact", "/responses/input_tokens", "/embeddings", "/embed", "/moderations", "/audio/speech"):
		return c.has("input") || c.has("texts") || c.has("prompt") || c.isIn("api.openai.com")
	case c.pathEndsIn("/rerank"):
		return c.has("query", "documents")
	default:
		return c.path.String() == "/api/show" // Ollama's facts about a model
	}
}

// isModelHost is true of a host that takes model calls, whatever this call is.
func (c *parsedCall) isModelHost() bool {
	return c.isIn("api.openai.com", "openai.azure.com", "api.anthropic.com", "generativelanguage.googleapis.com", "api.mistral.ai", "api.groq.com", "openrouter.ai") ||
		strings.HasSuffix(c.Origin.Host(), "aiplatform.googleapis.com")
}

var (
	sentryPath  = regexp.MustCompile(`/api/\d+/(envelope|store)$`)
	postHogPath = regexp.MustCompile(`^/(batch|capture|e|i/v0/e|decide|flags)$`)
)

func (c *parsedCall) isTelemetry() bool {
	path, agent := c.path.String(), strings.ToLower(c.Request.Header.Get("User-Agent"))
	switch {
	case c.isIn("telemetry.crewai.com"):
		return true
	case c.pathEndsIn("/v1/traces", "/v1/metrics", "/v1/logs"):
		return wire.MediaType(c.Request.Header.Get("Content-Type")) == "application/x-protobuf" || strings.Contains(agent, "otlp") ||
			c.has("resourceSpans") || c.has("resourceMetrics") || c.has("resourceLogs")
	case c.isIn("smith.langchain.com") || strings.HasPrefix(agent, "langsmith-"):
		return slices.Contains(c.path, "runs") && len(c.path) <= slices.Index(c.path, "runs")+2 && !c.pathEndsIn("/rules", "/delete")
	case sentryPath.MatchString(path):
		return c.isIn("sentry.io") || c.Request.Header.Get("X-Sentry-Auth") != "" || c.parameter("sentry_key") != ""
	case postHogPath.MatchString(path):
		return c.isIn("posthog.com") || strings.HasPrefix(agent, "posthog") || strings.HasPrefix(c.parameter("api_key"), "phc_")
	default:
		return strings.HasPrefix(path, "/opentelemetry.proto.collector.") || strings.HasPrefix(path, "/crewai_plus/api/v1/tracing/") ||
			c.pathEndsIn("/v1/traces/ingest", "/api/public/ingestion")
	}
}

var (
	grantType         = regexp.MustCompile(`^(client_credentials|refresh_token|authorization_code|password|account_credentials|urn:.+)$`)
	installationToken = regexp.MustCompile(`/app/installations/\d+/access_tokens$`)
)

// isTokenRequest leaves out a call that makes a lasting token, such as POST /users/ada/tokens.
func (c *parsedCall) isTokenRequest() bool {
	path := strings.ToLower(c.path.String())
	return grantType.MatchString(c.parameter("grant_type")) || installationToken.MatchString(path) || isTokenPath(path) ||
		isSignIn(c.lastSegment()) && !c.isBelowContents() ||
		strings.HasPrefix(c.action().name, "AssumeRole") || c.pathEndsIn(":generateAccessToken", ":generateIdToken")
}
