package run

import (
	"fmt"
	"path"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/idempotency-sidecar/sidecar/adapters"
)

// bundlePreload makes one CommonJS file of the TypeScript package, which Node 20 can load with --require.
func bundlePreload() ([]byte, error) {
	const namespace = "sidecar"
	fromBinary := api.Plugin{Name: namespace, Setup: func(build api.PluginBuild) {
		build.OnResolve(api.OnResolveOptions{Filter: `^\.`}, func(a api.OnResolveArgs) (api.OnResolveResult, error) {
			return api.OnResolveResult{Path: path.Join(path.Dir(a.Importer), strings.TrimSuffix(a.Path, ".js")+".ts"), Namespace: namespace}, nil
		})
		build.OnLoad(api.OnLoadOptions{Filter: `.`, Namespace: namespace}, func(a api.OnLoadArgs) (api.OnLoadResult, error) {
			source, err := adapters.Source.ReadFile(path.Join("typescript/src", a.Path))
			return api.OnLoadResult{Contents: new(string(source)), Loader: api.LoaderTS}, err
		})
	}}
	result := api.Build(api.BuildOptions{
		EntryPoints: []string{"./preload.js"}, Bundle: true, Platform: api.PlatformNode, Format: api.FormatCommonJS, KeepNames: true,
		Engines: []api.Engine{{Name: api.EngineNode, Version: "20"}}, Plugins: []api.Plugin{fromBinary},
	})
	if len(result.Errors) > 0 {
		return nil, fmt.Errorf("the TypeScript package cannot be bundled: %s", result.Errors[0].Text)
	}
	return result.OutputFiles[0].Contents, nil
}
