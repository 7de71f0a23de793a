package mcp

import "testing"

func TestOnlyASureViolationOfASchemaCounts(t *testing.T) {
	t.Parallel()
	schema, _ := parseObject([]byte(`{"type":"object","required":["qty"],"additionalProperties":false,"properties":{
		"qty":{"type":"integer","minimum":1},"size":{"enum":["s","m"]},"gift":{"type":"boolean"},"loop":{"$ref":"#/properties/loop"},
		"remote":{"$ref":"other.json"},"lines":{"anyOf":[{"type":"array","items":{"$ref":"#/$defs/line"}},{"type":"null"}]}},
		"$defs":{"line":{"type":"object","required":["sku"]}}}`))
	for arguments, want := range map[string]bool{
		`{"qty":2}`: false, `{"qty":"2"}`: false, `{"qty":2.0,"more":1}`: false, `{"qty":2,"gift":"yes"}`: false, `{"qty":2,"loop":1}`: false,
		`{"qty":2,"remote":1}`: false, `{"qty":2,"lines":[{"sku":1}]}`: false, `{"qty":2,"lines":"[]"}`: false, `{"qty":2,"size":null}`: false,
		`{"qty":"two"}`: true, `{}`: true, `{"qty":0}`: true, `{"qty":1.5}`: true, `{"qty":2,"size":"xl"}`: true, `{"qty":2,"gift":"maybe"}`: true,
		`{"qty":2,"lines":[{}]}`: true,
	} {
		check := schemaCheck{root: schema, stepsLeft: maxSchemaSteps}
		if got := check.forbids(schema, []byte(arguments)); got != want {
			t.Errorf("%s: forbidden is %v, want %v", arguments, got, want)
		}
	}
}
