package initconfig

import (
	"fmt"
	"strings"
	"testing"
)

const header = "openapi: 3.0.0\nservers: [url: 'https://a.example']\n"

// repeated joins n copies of a format, in which %[1]d is the copy's number.
func repeated(n int, format string) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, format, i)
	}
	return out.String()
}

func TestADescriptionPastALimitIsRefusedInOneLine(t *testing.T) {
	const followed = "references and aliases followed"
	parameters := "p: &p {in: header, name: a}\nitem: &item {post: {parameters: [" + strings.Repeat("*p, ", 1000) + "]}}\npaths:\n"
	for name, tc := range map[string][2]string{
		"JSON values":   {`{"x": [` + strings.Repeat("{},", 2_500_000) + "{}]}", "more than 2500000 values"},
		"YAML items":    {"x:\n" + strings.Repeat("-\n", 1_200_000), "more than 1200000 keys, items and comments"},
		"YAML comments": {"x: 1\n" + strings.Repeat("#\n\n", 1_200_000), "more than 1200000 keys, items and comments"},
		"broken JSON":   {`{"x": [` + strings.Repeat("0,", 1_200_000), "not valid JSON"},
		"merge keys":    {"a: &a {" + repeated(1000, "k%d: 1, ") + "}\nb:\n" + strings.Repeat("- <<: *a\n", 500), "merges more than 500000 keys"},
		"aliases":       {header + parameters + repeated(1000, "  /p%d: *item\n"), followed},
		"references":    {header + parameters + repeated(1000, "  /p%d: {$ref: '#/item'}\n"), followed},
		"a long text":   {header + "o: &o {summary: " + strings.Repeat("x", 100_000) + "}\npaths:\n" + repeated(1000, "  /p%d: {post: *o}\n"), followed},
		// It is read only while undos are proposed, and a config without them must not be written.
		"a large schema": {header + "o: &o {responses: {201: {schema: {properties: {" + repeated(5000, "f%d: {}, ") + "}}}}}\npaths:\n" +
			repeated(200, "  /v%[1]d/items: {post: *o}\n  /v%[1]d/items/{id}: {delete: {}}\n"), followed},
	} {
		_, err := from(t, tc[0], Options{})
		if err == nil || !strings.Contains(err.Error(), tc[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %.300v, want %q", name, err, tc[1])
		}
	}
}

func TestEachOfManyCollectionsOfOneNameGetsItsOwnUndoAndCondition(t *testing.T) {
	d := must(from(t, header+"paths:\n"+repeated(300, `  /v%[1]d/items: {post: {operationId: make, responses: {201: {schema: {properties: {id: {}}}}}}}
  /v%[1]d/items/{id}: {delete: {}, post: {}}
  /v%[1]d/items/search: {post: {}}
`), Options{}))
	routes := strings.Join(summarize(acceptUndos(d.YAML)), "\n")
	for i := range 300 {
		undo := fmt.Sprintf("POST /v%[1]d/items | hold | DELETE /v%[1]d/items/${response.body.id}", i)
		condition := fmt.Sprintf("match: POST /v%d/items/{id}\n    when: request.params.id != \"search\"\n", i)
		if !strings.Contains(routes, undo) || !strings.Contains(d.YAML, condition) {
			t.Fatalf("%q or %q is missing", undo, condition)
		}
	}
	if !strings.Contains(routes, "make-300 |") {
		t.Error("the routes of one name are not numbered up to 300")
	}
}

func TestAMergeKeyTakesAMapOfAnySize(t *testing.T) {
	d := must(from(t, header+"more: &more {"+repeated(150, "/p%d: {post: {}}, ")+"}\npaths: {<<: *more, /own: {post: {}}}", Options{}))
	if got := len(summarize(d.YAML)); got != 151 {
		t.Errorf("got %d routes", got)
	}
}
