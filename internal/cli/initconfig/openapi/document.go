// Package openapi reads the parts of an OpenAPI 3 or Swagger 2 description that a config needs.
//
// It does not validate, and it resolves references lazily, because published descriptions are often
// large, cyclic and slightly wrong. It never reads another file or a URL.
package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

const (
	maxFileMiB = 64
	maxHops    = 32
)

// Document is a parsed description.
type Document struct {
	root object
	// Unresolved holds the references met so far that lead out of the file, or nowhere.
	Unresolved map[string]bool
}

type object map[string]any

// Load reads a description in JSON or YAML.
func Load(file string) (*Document, error) {
	if strings.HasPrefix(file, "http://") || strings.HasPrefix(file, "https://") {
		return nil, errors.New("the API's description must be a file; download it first")
	}
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(bom.NewReader(f), maxFileMiB<<20+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileMiB<<20 {
		return nil, fmt.Errorf("%s is larger than %d MiB, the limit for an API's description", file, maxFileMiB)
	}
	value, err := decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s is neither JSON nor YAML: %s", file, printable(err.Error()))
	}
	root, _ := value.(map[string]any)
	d := &Document{root: root, Unresolved: map[string]bool{}}
	if !strings.HasPrefix(d.root.text("openapi"), "3") && !d.isSwagger() {
		return nil, fmt.Errorf("%s is not an OpenAPI 3 or Swagger 2 description: it has neither `openapi: 3…` nor `swagger: \"2.0\"`", file)
	}
	return d, nil
}

func (d *Document) isSwagger() bool { return strings.HasPrefix(d.root.text("swagger"), "2") }

// decode tries JSON first, which is much quicker to read, and has escapes that YAML lacks.
func decode(content []byte) (value any, err error) {
	var jsonErr error
	if bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) {
		jsonErr = json.Unmarshal(content, &value)
		if jsonErr == nil {
			return printableJSON(value), nil
		}
	}
	var node yaml.Node
	if err := yaml.Unmarshal(content, &node); err != nil {
		return nil, errors.Join(jsonErr, err)
	}
	return anchors{}.decode(&node), nil
}

// anchors holds the decoded value of each YAML anchor. Aliases share that value, so a small file cannot expand in memory.
type anchors map[*yaml.Node]any

func (a anchors) decode(n *yaml.Node) (value any) {
	switch n.Kind {
	case yaml.AliasNode:
		return a[n.Alias] // nil inside its own anchor
	case yaml.DocumentNode:
		if len(n.Content) > 0 {
			value = a.decode(n.Content[0])
		}
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = a.decode(item)
		}
		value = items
	case yaml.MappingNode:
		value = a.mapping(n)
	default:
		if n.ShortTag() != "!!null" {
			value = printable(n.Value)
		}
	}
	if n.Anchor != "" {
		a[n] = value
	}
	return value
}

func (a anchors) mapping(n *yaml.Node) map[string]any {
	const maxMerged = 100 // a merge copies, so it is the one way in which aliases can expand
	fields := map[string]any{}
	for pair := range slices.Chunk(n.Content, 2) {
		value := a.decode(pair[1])
		if pair[0].Value != "<<" {
			fields[printable(pair[0].Value)] = value
			continue
		}
		sources, isList := value.([]any)
		if !isList {
			sources = []any{value}
		}
		for _, source := range sources[:min(len(sources), maxMerged)] {
			merged, _ := source.(map[string]any)
			for name, v := range merged {
				if _, own := fields[name]; !own && len(merged) <= maxMerged {
					fields[name] = v
				}
			}
		}
	}
	return fields
}

// resolve returns the object that value is or refers to, or nil.
func (d *Document) resolve(value any) object {
	var ref string
	for range maxHops {
		o, _ := value.(map[string]any)
		next, isRef := o["$ref"].(string)
		if !isRef {
			return o
		}
		ref, value = next, d.find(next)
		if value == nil {
			break
		}
	}
	d.Unresolved[ref] = true
	return nil
}

func (d *Document) find(ref string) any {
	pointer, local := strings.CutPrefix(ref, "#/")
	if !local {
		return nil
	}
	if decoded, err := url.PathUnescape(pointer); err == nil {
		pointer = decoded
	}
	var at any = map[string]any(d.root)
	for token := range strings.SplitSeq(pointer, "/") {
		switch v := at.(type) {
		case map[string]any:
			at = v[strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~")]
		case []any:
			i, err := strconv.Atoi(token)
			if err != nil || i < 0 || i >= len(v) {
				return nil
			}
			at = v[i]
		default:
			return nil
		}
	}
	return at
}

func (o object) text(name string) string {
	switch v := o[name].(type) {
	case string:
		return v
	case float64, bool:
		return fmt.Sprint(v)
	default:
		return ""
	}
}

func (o object) is(name string) bool { return strings.EqualFold(o.text(name), "true") }

func (o object) list(name string) []any {
	items, _ := o[name].([]any)
	return items
}

func (o object) names() []string { return slices.Sorted(maps.Keys(o)) }
