// Package console serves the web console's files. They hold no data: the page gets that from the admin API.
package console

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:embed static
var static embed.FS

// policy limits the page to its own origin, forbids framing it, and forbids turning strings into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// The system's MIME table is not used, since some systems have a wrong type for scripts.
var types = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// Page serves the page.
func Page(w http.ResponseWriter, r *http.Request) { serve(w, r, "index.html") }

// File serves the part of the page that the path's value "file" names.
func File(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("file")) }

func serve(w http.ResponseWriter, r *http.Request, name string) {
	content, err := fs.ReadFile(static, "static/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	for header, value := range map[string]string{
		"Content-Type": types[path.Ext(name)], "Content-Security-Policy": policy, "Cache-Control": "no-cache",
		"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY", "Referrer-Policy": "no-referrer",
		"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(header, value)
	}
	_, _ = w.Write(content) // it fails only if the client is gone
}
