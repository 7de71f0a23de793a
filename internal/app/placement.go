package app

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
)

// The image sets the first, and the Kubernetes file the second.
const (
	requireVolumeVariable = "SIDECAR_REQUIRE_VOLUME"
	podNameVariable       = "SIDECAR_POD_NAME"
)

// checkPlacement refuses a local ledger in a place where a retry would not find it.
func checkPlacement(cfg *config.Config) error {
	dir := string(cfg.Store.Dir)
	if pod := os.Getenv(podNameVariable); pod != "" && !strings.HasSuffix(pod, "-0") {
		return fmt.Errorf("the pod %q would have a ledger of its own, so it would send the retries of other pods' calls as new calls; "+
			"use a StatefulSet of one pod, or share a ledger with SIDECAR_STORE_URL", pod)
	}
	if dir == os.Getenv("SIDECAR_STORE_DIR") && !filepath.IsAbs(dir) && !badger.Exists(dir) && !isCurrentFolder(cfg.Dir) {
		return fmt.Errorf("SIDECAR_STORE_DIR is the relative path %s, so each folder that the sidecar starts in would get a new ledger; give an absolute path", dir)
	}
	value := os.Getenv(requireVolumeVariable)
	if value == "" {
		return nil
	}
	required, err := strconv.ParseBool(value)
	if err != nil {
		return fmt.Errorf("%s must be true or false", requireVolumeVariable)
	} else if !required {
		return nil
	}
	return checkVolume(dir)
}

func isCurrentFolder(dir string) bool {
	current, currentErr := os.Stat(".")
	other, otherErr := os.Stat(dir)
	return currentErr == nil && otherErr == nil && os.SameFile(current, other)
}

// checkVolume fails unless the directory is on a mount that can outlive the container.
func checkVolume(dir string) error {
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return fmt.Errorf("%s is set, but the mounts cannot be read: %w", requireVolumeVariable, err)
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if !isOnVolume(resolveExisting(path), string(mounts)) {
		return fmt.Errorf("the data directory %s is not on a volume, so the ledger would be lost with the container; "+
			"mount one there, as with `-v ledger:%s`, or set %s=false for a trial", dir, path, requireVolumeVariable)
	}
	return nil
}

// resolveExisting follows the links in the longest part of an absolute path that exists, and gives that part.
func resolveExisting(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil && filepath.Dir(path) != path {
		return resolveExisting(filepath.Dir(path))
	}
	return resolved
}

// isOnVolume reads the format of proc_pid_mountinfo(5). Of two mounts at one point, the later hides the earlier.
func isOnVolume(path, mounts string) (lasting bool) {
	unescape, longest := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`), ""
	for line := range strings.Lines(mounts) {
		mount, source, _ := strings.Cut(line, " - ")
		fields := strings.Fields(mount)
		if len(fields) < 5 {
			continue
		}
		root, point := fields[3], unescape.Replace(fields[4])
		if len(point) >= len(longest) && strings.HasPrefix(path+"/", point+"/") { // never true of the container's root
			kind, _, _ := strings.Cut(source, " ")
			longest, lasting = point, kind != "tmpfs" && kind != "ramfs" && !strings.Contains(root, "/kubernetes.io~empty-dir/")
		}
	}
	return lasting
}
