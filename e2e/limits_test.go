package e2e

import (
	"go/constant"
	"go/token"
	"go/types"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// limitConstants has the start of a row in docs/reference/limits.md, and the file and the name of the row's constant.
var limitConstants = map[string]string{
	"Runs that one [bulk":        "internal/ops/admin/bulk.go maxBulkRuns",
	"Content codings":            "internal/transport/coding/coding.go MaxLayers",
	"A caller's key":             "dedupe/identity.go maxKeyLength",
	"A run's id":                 "internal/transport/wire/position.go MaxRunLength",
	"`Sidecar-Step`":             "dedupe/position.go maxStepLength",
	"`Sidecar-Attempt`":          "dedupe/position.go maxAttemptLength",
	"A savepoint's path":         "dedupe/position.go maxSavepointLength",
	"Fields of a form":           "internal/route/fingerprint/fingerprint.go maxFormFields",
	"Parts of a multipart":       "internal/route/payload/multipart.go maxParts",
	"Values in a body":           "internal/route/payload/cost.go MaxValues",
	"Steps of one expression":    "internal/route/policy/expr.go costLimit",
	"An MCP message":             "internal/transport/bridge/bridge.go MaxMessageSize",
	"Pages of an MCP":            "internal/transport/mcp/list.go maxPages",
	"Identical keyless":          "dedupe/find.go maxKeyless",
	"Log lines":                  "internal/app/logqueue.go maxQueuedLog",
	"Undos, deferred sends":      "dedupe/queue.go DefaultConcurrency",
	"Sends of a deferred":        "dedupe/settle.go maxBlindSends",
	"Runs that are worked on":    "compensation/pool.go maxWorkers",
	"Undos with":                 "compensation/abort.go maxParallelUndos",
	"Open runs that share":       "internal/ledger/membership.go maxRunsPerEffect",
	"Savepoints of one run":      "internal/ledger/lifecycle/savepoint.go maxSavepoints",
	"Unfinished rollbacks":       "compensation/rollback.go maxRollbacks",
	"Rollbacks whose":            "internal/ledger/rollback.go maxBranches",
	"Different requests":         "dedupe/guard.go maxCompeting",
	"Pages of one lookup":        "internal/route/policy/lookup.go maxLookupPages",
	"Background lookups":         "internal/ledger/lifecycle/unknown.go maxBackgroundLookups",
	"Earlier runs":               "compensation/restart.go maxPredecessors",
	"Entries in an effect's":     "internal/ledger/lifecycle/history.go maxHistory",
	"Effects with equal targets": "internal/ledger/index.go maxGroupSize",
	"An earlier request":         "internal/route/policy/compare.go MaxComparedBody",
	"One value":                  "internal/route/fingerprint/recorder.go longestText",
	"Documents inside":           "internal/route/fingerprint/flatten.go maxNesting",
	"Levels of XML":              "internal/route/fingerprint/flatten_xml.go maxXMLDepth",
	"Differing text":             "internal/route/likeness/text.go maxAnalysed",
	"Fields of a call":           "internal/route/likeness/compare.go maxSortedFields",
	"The config file":            "config/limits.go MaxFileSize",
	"Values in the file":         "config/limits.go maxFileValues",
	"Text in the file":           "config/limits.go maxFileText",
	"Values in the [expanded":    "config/limits.go maxValues",
	"Text in the expanded":       "config/limits.go maxText",
	"`${…}`":                     "config/limits.go maxPlaceholders",
	"Values in one route":        "config/limits.go maxRouteValues",
	"Text in one route":          "config/limits.go maxRouteText",
	"Levels of YAML":             "config/limits.go maxNesting",
	"Upstreams":                  "config/limits.go maxUpstreams",
	"Names or expressions":       "config/limits.go maxListLength",
	"Maps with a computed key":   "internal/route/policy/expr.go maxComputedMaps",
	"Mistakes":                   "config/limits.go MaxMistakes",
	"A tape":                     "internal/ops/tape/load.go MaxSize",
	"Entries of a tape":          "internal/ops/tape/load.go maxEntries",
	"Headers and other":          "internal/ops/tape/load.go maxItems",
	"Entries that `not-on-tape`": "internal/ops/tape/play.go maxCompared",
	"An OpenAPI file":            "internal/cli/initconfig/openapi/limits.go maxFileMiB",
	"Files of one description":   "internal/cli/initconfig/openapi/limits.go maxFiles",
	"Values and names":           "internal/cli/initconfig/openapi/limits.go maxJSONValues",
	"Keys, items":                "internal/cli/initconfig/openapi/limits.go maxYAMLIndicators",
	"Keys that are merged":       "internal/cli/initconfig/openapi/limits.go maxMerged",
	"The writes":                 "internal/cli/initconfig/openapi/limits.go baseAllowanceMiB",
	"References in a chain":      "internal/cli/initconfig/openapi/document.go maxHops",
	"Operations of one":          "internal/cli/initconfig/undo.go maxCandidates",
	"A secret":                   "internal/ledger/secret/file.go maxFileMiB",
	"A file of certificates":     "internal/cli/run/bundle.go maxBundleSize",
	"A body that a command":      "internal/route/payload/body.go maxFileMiB",
	"One record":                 "internal/ledger/backup/file.go longestValue",
	"Items in a page":            "internal/ops/admin/server.go MaxLimit",
	"Effects that one page":      "internal/ops/admin/listing.go maxScanned",
	"Console sessions":           "internal/ops/admin/sessions.go maxPasses",
	"Effects that the gauge":     "internal/ledger/backlog.go MaxCounted",
	"Effects in a [run's":        "compensation/summary.go maxSummarized",
	"Unguarded writes":           "internal/ledger/run_notes.go maxUnguarded",
	"The earlier response":       "dedupe/duplicate.go maxShownResult",
	"Bodies whose differences":   "internal/ops/journal/repeats.go maxComparedBody",
}

// constantIn evaluates a constant that is written with numbers alone. One whose name ends in MiB is given in bytes.
func constantIn(t *testing.T, file, name string) int64 {
	t.Helper()
	source, err := os.ReadFile("../" + file)
	startMust(t, err)
	m := regexp.MustCompile(`\b` + name + ` += (?:Size\()?([\d_ <]+)`).FindSubmatch(source)
	if m == nil {
		t.Fatalf("%s has no constant %s", file, name)
	}
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, string(m[1]))
	startMust(t, err)
	value, _ := constant.Int64Val(result.Value)
	if strings.HasSuffix(name, "MiB") {
		return value << 20
	}
	return value
}

func TestTheTableOfLimitsHasTheFiguresOfTheCode(t *testing.T) {
	t.Parallel()
	defaults, err := config.Parse("", []byte("upstreams: {}"))
	startMust(t, err)
	want := map[string]int64{
		"The headers of any call": int64(defaults.Limits.Headers), "The body of a matched call": int64(defaults.Limits.RequestBody),
		"The depth of": int64(defaults.Limits.JSONDepth), "A response that is stored": int64(defaults.Limits.ResponseBody),
		"Free disk": int64(defaults.Store.MinFree), "Effects in one run": int64(defaults.Runs.MaxEffects),
	}
	for row, place := range limitConstants {
		file, name, _ := strings.Cut(place, " ")
		want[row] = constantIn(t, file, name)
	}
	page := filesLike(t, "docs/reference/limits.md")["../docs/reference/limits.md"]
	for row, value := range want {
		m := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(row) + `[^|]*\|[^|\d]*(\d[\d,]*)( KiB| MiB)?`).FindStringSubmatch(page)
		if m == nil {
			t.Errorf("no row begins with %q and has a figure", row)
			continue
		}
		stated, _ := strconv.ParseInt(strings.ReplaceAll(m[1], ",", ""), 10, 64)
		if stated<<map[string]int{" KiB": 10, " MiB": 20}[m[2]] != value {
			t.Errorf("the row %q says %s%s, and the code has %d", row, m[1], m[2], value)
		}
	}
}

func TestAConfigThatExpandsTooFarIsRefusedByCheckAndByAReload(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	body := "&a0 " + strings.Repeat("x", 9000)
	for n := range 5 {
		body = "&a" + strconv.Itoa(n+1) + " [" + body + strings.Repeat(", *a"+strconv.Itoa(n), 9) + "]"
	}
	s.Reload(api.Config("routes: [{name: order, match: POST /orders, undo: {request: POST /undo, body: " + body + "}}]"))
	const cause = "with its aliases written out, the file has more than 8MiB of text"
	if !strings.Contains(s.Log(), cause) {
		t.Errorf("the log does not have the cause:\n%.2000s", s.Log())
	}
	if out, err := s.Command("check"); err == nil || !strings.Contains(out, cause) || strings.Count(out, "\n") > 1 {
		t.Errorf("check said %.500q", out)
	}
	s.Call("POST", "/api/orders", `{}`)
	s.Call("POST", "/api/orders", `{}`)
	api.Saw(t, "POST /orders")
	startMust(t, s.Stop())
}

func TestAFileThatTheConfigNamesHasALimit(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {api: {url: \"${file('url')}\"}}")
	startMust(t, os.WriteFile(s.Dir+"/url", make([]byte, 16<<20+1), 0o600))
	startIsRefused(t, s, "larger than 16 MiB")
}
