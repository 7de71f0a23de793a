package config

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// Each profile is a complete config with one upstream. The upstream has the profile's name, and so does the start of
// every route's name. A printed profile can therefore serve as a config, with the same route ids.
//
//go:embed profiles/*.yaml
var profiles embed.FS

// Profiles lists the names of the built-in profiles, sorted.
func Profiles() []string {
	names, _ := fs.Glob(profiles, "profiles/*.yaml") // only a malformed pattern fails
	for i, file := range names {
		names[i] = strings.TrimSuffix(strings.TrimPrefix(file, "profiles/"), ".yaml")
	}
	slices.Sort(names)
	return names
}

// Profile gives the YAML of a built-in profile, with its comments.
func Profile(name string) ([]byte, error) {
	if !slices.Contains(Profiles(), name) {
		return nil, fmt.Errorf("there is no profile %q; the profiles are: %s", name, strings.Join(Profiles(), ", "))
	}
	return profiles.ReadFile("profiles/" + name + ".yaml")
}

// ProfileSummary is the comment on the first line of a profile.
func ProfileSummary(name string) (string, error) {
	content, err := Profile(name)
	line, _, _ := strings.Cut(string(content), "\n")
	return strings.TrimSpace(strings.TrimPrefix(line, "#")), err
}
