package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// filesLike gives the content of the project's files that match, by name.
func filesLike(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		names, err := filepath.Glob("../" + pattern)
		if err != nil || names == nil {
			t.Fatalf("nothing matches %s (error: %v)", pattern, err)
		}
		for _, name := range names {
			content, err := os.ReadFile(name)
			startMust(t, err)
			files[name] = strings.ReplaceAll(string(content), "\r\n", "\n")
		}
	}
	return files
}

func manual(t *testing.T) map[string]string {
	return filesLike(t, "*.md", "docs/*.md", "docs/*/*.md", "adapters/*/README.md")
}

func configsInTheManual(t *testing.T) map[string]string {
	configs := map[string]string{}
	for page, content := range manual(t) {
		for i, block := range regexp.MustCompile("(?s)```ya?ml[^\n]*\n(.*?)```").FindAllStringSubmatch(content, -1) {
			configs[fmt.Sprint(page, ", block ", i+1)] = block[1]
		}
	}
	if len(configs) == 0 {
		t.Error("the docs have no config")
	}
	return configs
}

func TestEveryConfigInTheDocsIsValid(t *testing.T) {
	t.Parallel()
	descriptors, err := os.ReadFile("../examples/travel/finance.binpb")
	startMust(t, err)
	for place, text := range configsInTheManual(t) {
		s := testbed.New(t, text)
		s.Env = []string{"FINANCE_SECRET=from-the-guide"}
		for _, token := range regexp.MustCompile(`token: "\$\{env\.(\w+)\}"`).FindAllStringSubmatch(text, -1) {
			s.Env = append(s.Env, token[1]+"=the-value-of-"+token[1])
		}
		startMust(t, os.WriteFile(filepath.Join(s.Dir, "finance.binpb"), descriptors, 0o600))
		if out, err := s.Command("check"); err != nil {
			t.Errorf("%s: %s\n%s", place, out, text)
		}
	}
}

func TestTheSchemaTakesEveryConfigOfOursAndFindsMistakes(t *testing.T) {
	t.Parallel()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(config.Schema))
	startMust(t, err)
	compiler := jsonschema.NewCompiler()
	startMust(t, compiler.AddResource("sidecar.schema.json", document))
	schema, err := compiler.Compile("sidecar.schema.json")
	startMust(t, err)
	validate := func(text string) error {
		var value any
		startMust(t, yaml.Unmarshal([]byte(text), &value))
		content, err := json.Marshal(value)
		startMust(t, err)
		value, err = jsonschema.UnmarshalJSON(strings.NewReader(string(content)))
		startMust(t, err)
		return schema.Validate(value)
	}
	files := filesLike(t, "config/profiles/*.yaml", "examples/*/sidecar.yaml", "deploy/compose/config/*.yaml", "internal/testing/sim/sidecar.yaml")
	for _, configs := range []map[string]string{files, configsInTheManual(t)} {
		for place, text := range configs {
			if err := validate(text); err != nil {
				t.Errorf("%s: %v", place, err)
			}
		}
	}
	for _, setting := range []string{"undoo: {}", "ttl: 7", "key: sometimes", "key: []", "undo: {attempts: 0}", "lookup: {request: GET /}", "when: [a]"} {
		text := "{upstreams: {a: {url: 'http://a.test'}}, routes: [{name: r, match: POST /, " + setting + "}]}"
		if _, err := config.Parse("f", []byte(text)); err == nil || validate(text) == nil {
			t.Errorf("the sidecar or the schema takes %s", setting)
		}
	}
}

func TestEveryLinkInTheDocsLeadsSomewhereAndEveryPageIsListed(t *testing.T) {
	t.Parallel()
	pages := manual(t)
	anchorsOf := func(page string) (anchors []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(pages[page], -1) {
			anchors = append(anchors, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
		}
		return anchors
	}
	for page, content := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(content, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchorsOf(target), link[2]) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
		if name := strings.TrimPrefix(page, "../"); strings.HasPrefix(name, "docs/") && !strings.Contains(pages["../README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}
