// Package openapi reads the parts of an OpenAPI 3 or Swagger 2 description that a config needs.
//
// It does not validate, and it resolves references lazily, because published descriptions are often
// large, cyclic and slightly wrong. It never reads a URL, or a file outside the description's folder.
package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/transport/textfile"
)

const maxHops = 32

// Document is a parsed description.
type Document struct {
	root   object
	folder string
	// files has the content of each file that was read, by its path from the folder.
	files map[string]any
	// Unresolved holds the references met so far that lead out of the folder, or nowhere.
	Unresolved map[string]bool
	// allowance is how much more may be read. See spendOn.
	allowance int
	used      usage
	// err is set if the files that it refers to are past a limit.
	err error
}

type object map[string]any

// Load reads a description in JSON or YAML.
func Load(file string) (*Document, error) {
	if strings.HasPrefix(file, "http://") || strings.HasPrefix(file, "https://") {
		return nil, errors.New("the API's description must be a file; download it first")
	}
	d := &Document{folder: filepath.Dir(file), Unresolved: map[string]bool{}, allowance: baseAllowanceMiB << 20}
	value, err := d.load(file, "")
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%s %s", file, printable(err.Error()))
	}
	d.files = map[string]any{filepath.Base(file): value}
	d.root, _ = value.(map[string]any)
	if !strings.HasPrefix(d.root.text("openapi"), "3") && !d.isSwagger() {
		return nil, fmt.Errorf("%s is not an OpenAPI 3 or Swagger 2 description: it has neither `openapi: 3…` nor `swagger: \"2.0\"`", file)
	}
	return d, nil
}

func (d *Document) isSwagger() bool { return strings.HasPrefix(d.root.text("swagger"), "2") }

// decode tries JSON first, which is much quicker to read, and has escapes that YAML lacks.
// An error reads on from the file's name. name is as for load.
func (d *Document) decode(content []byte, name string) (value any, err error) {
	var jsonErr error
	if bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) {
		d.used.jsonValues += textfile.CountJSON(content, textfile.JSONCount{Values: maxJSONValues}).Values
		if d.used.jsonValues > maxJSONValues {
			return nil, fmt.Errorf("has more than %d values, %w", maxJSONValues, errLimit)
		}
		jsonErr = json.Unmarshal(content, &value)
		if jsonErr == nil {
			value = printableJSON(value)
			if name != "" {
				qualifyJSON(value, name)
			}
			return value, nil
		}
	}
	d.used.yamlIndicators += countYAMLIndicators(content)
	if d.used.yamlIndicators > maxYAMLIndicators {
		if jsonErr != nil {
			return nil, fmt.Errorf("is not valid JSON: %w", jsonErr)
		}
		return nil, fmt.Errorf("has more than %d keys, items and comments, %w in YAML; convert it to JSON", maxYAMLIndicators, errLimit)
	}
	var node yaml.Node
	if err := yaml.Unmarshal(content, &node); err != nil {
		return nil, fmt.Errorf("is neither JSON nor YAML: %w", errors.Join(jsonErr, err))
	}
	a := &anchors{values: map[*yaml.Node]any{}, merged: d.used.merged, file: name}
	value = a.decode(&node)
	d.used.merged = a.merged
	if a.merged > maxMerged {
		return nil, fmt.Errorf("merges more than %d keys with <<, %w", maxMerged, errLimit)
	}
	return value, nil
}

// anchors holds the decoded value of each YAML anchor. Aliases share that value, so a small file cannot expand in memory.
type anchors struct {
	values map[*yaml.Node]any
	// merged counts the maps and the keys that were merged. A merge copies, so it is the one way in which aliases can expand.
	merged int
	// file is the name by which references are qualified.
	file string
}

func (a *anchors) decode(n *yaml.Node) (value any) {
	switch n.Kind {
	case yaml.AliasNode:
		return a.values[n.Alias] // nil inside its own anchor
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
		a.values[n] = value
	}
	n.Content = nil // the nodes take more memory than their values, and can be collected now
	return value
}

func (a *anchors) mapping(n *yaml.Node) map[string]any {
	fields := map[string]any{}
	for pair := range slices.Chunk(n.Content, 2) {
		value := a.decode(pair[1])
		if ref, isText := value.(string); isText && pair[0].Value == "$ref" {
			value = qualify(ref, a.file)
		}
		if pair[0].Value != "<<" {
			fields[printable(pair[0].Value)] = value
			continue
		}
		sources, isList := value.([]any)
		if !isList {
			sources = []any{value}
		}
		for _, source := range sources {
			merged, _ := source.(map[string]any)
			a.merged += 1 + len(merged)
			if a.merged > maxMerged {
				return nil
			}
			for name, v := range merged {
				if _, own := fields[name]; !own {
					fields[name] = v
				}
			}
		}
	}
	return fields
}

// resolve returns the object that value is or refers to, or nil. It gives only nil once Err is set.
func (d *Document) resolve(value any) object {
	var ref string
	for range maxHops {
		o, _ := value.(map[string]any)
		if !d.spendOn(o) {
			return nil
		}
		next, isRef := o["$ref"].(string)
		if !isRef {
			return o
		}
		ref, value = next, d.find(next)
		if value == nil {
			break
		}
	}
	d.Unresolved[strings.TrimSuffix(ref, "#")] = true
	return nil
}

func (d *Document) find(ref string) any {
	file, fragment, _ := strings.Cut(ref, "#")
	var at any = map[string]any(d.root)
	if file != "" {
		at = d.file(file)
	}
	pointer, isPointer := strings.CutPrefix(fragment, "/")
	if file != "" && fragment == "" {
		return at
	} else if !isPointer {
		return nil
	}
	if decoded, err := url.PathUnescape(pointer); err == nil {
		pointer = decoded
	}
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
