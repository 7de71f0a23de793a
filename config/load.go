package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/spf13/pflag"
)

// Load reads a config file. Flags, which may be nil, override environment variables, which override the file. The error
// lists every mistake with its file and line.
func Load(file string, flags *pflag.FlagSet) (*Config, error) {
	f, err := os.Open(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist; write one with `sidecar init`, or name another with --config", file)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(f, int64(MaxFileSize)+1))
	if err != nil {
		return nil, err
	}
	return parse(file, content, cmp.Or(flags, new(pflag.FlagSet)))
}

// Parse reads a config from memory, with no overrides. file is used in errors, and as the base of relative paths.
func Parse(file string, content []byte) (*Config, error) { return parse(file, content, nil) }

func parse(file string, content []byte, flags *pflag.FlagSet) (*Config, error) {
	if len(content) > int(MaxFileSize) {
		return nil, fmt.Errorf("%s is larger than %s, the limit for a config file", file, MaxFileSize)
	}
	size := new(budget)
	root, err := parseYAML(file, content, size)
	if err != nil {
		return nil, err
	}
	if upstreams := root.get("upstreams").fields(); len(upstreams) > maxUpstreams {
		return nil, upstreams[maxUpstreams].Name.Pos.Errorf("there are more than %d upstreams, the limit for a config", maxUpstreams)
	}
	if flags != nil {
		if err := override(root, flags); err != nil {
			return nil, err
		}
	}
	if err := expand(root, size); err != nil {
		return nil, err
	}

	c := &Config{Dir: filepath.Dir(file)}
	c.Store.Dir = Path(filepath.Join(c.Dir, "sidecar-data"))
	d := newDecoder()
	d.decode(reflect.ValueOf(c).Elem(), root, "the file")
	if len(d.errs) == 0 {
		d.check(c, root)
	}
	if len(d.errs) > 0 {
		return nil, errors.Join(d.errs...)
	}
	return c, nil
}
