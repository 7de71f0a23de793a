package openapi

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/textfile"
)

// This file follows references to other files. Once a file is decoded, its references are relative to the description's folder.

// file gives the content of a file that a reference names, or nil.
func (d *Document) file(written string) any {
	name, err := url.PathUnescape(written)
	if err != nil || isRemote(written) {
		return nil
	}
	name = path.Clean(name)
	if value, known := d.files[name]; known {
		return value
	}
	location, found := d.locate(name)
	if !found {
		return nil
	} else if len(d.files) >= maxFiles {
		d.stop(fmt.Errorf("it has more than %d files, %w", maxFiles, errLimit))
		return nil
	}
	value, err := d.load(location, name)
	if errors.Is(err, errLimit) {
		d.stop(fmt.Errorf("with the files that it refers to, it %w", err))
	}
	d.files[name] = value // nil for a broken file, which is then reported as a reference that leads nowhere
	return value
}

func isRemote(ref string) bool {
	first, _, _ := strings.Cut(ref, "/")
	return strings.Contains(first, ":") || strings.HasPrefix(ref, "/")
}

// locate accepts only a JSON or YAML file that lies in the description's folder, also once links are followed.
func (d *Document) locate(name string) (location string, found bool) {
	if !filepath.IsLocal(filepath.FromSlash(name)) || !slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(path.Ext(name))) {
		return "", false
	}
	folder, folderErr := filepath.EvalSymlinks(d.folder)
	location, err := filepath.EvalSymlinks(filepath.Join(folder, filepath.FromSlash(name)))
	if folderErr != nil || err != nil {
		return "", false
	}
	inside, err := filepath.Rel(folder, location)
	if err != nil || !filepath.IsLocal(inside) {
		return "", false
	}
	info, err := os.Stat(location)
	return location, err == nil && info.Mode().IsRegular()
}

// load reads a file within what is left of the limits. name is "" for the description itself.
func (d *Document) load(location, name string) (any, error) {
	content, err := textfile.Read(location, int64(maxFileMiB<<20-d.used.bytes))
	if errors.Is(err, textfile.ErrTooLarge) {
		return nil, fmt.Errorf("is larger than %d MiB, %w", maxFileMiB, errLimit)
	} else if err != nil {
		return nil, err
	}
	d.used.bytes += len(content)
	d.allowance += allowancePerByte * len(content)
	return d.decode(content, name)
}

// qualify makes a reference that stands in the named file relative to the description's folder.
func qualify(ref, name string) string {
	target, pointer, _ := strings.Cut(ref, "#")
	escaped := (&url.URL{Path: name}).EscapedPath()
	switch {
	case name == "", isRemote(target):
		return ref
	case target == "":
		return escaped + "#" + pointer
	default:
		return path.Join(path.Dir(escaped), target) + "#" + pointer
	}
}

// qualifyJSON applies qualify to a decoded JSON value, in place.
func qualifyJSON(value any, name string) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			qualifyJSON(item, name)
		}
	case map[string]any:
		for key, member := range v {
			if ref, isText := member.(string); isText && key == "$ref" {
				v[key] = qualify(ref, name)
			}
			qualifyJSON(member, name)
		}
	}
}
