package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

// This file has the configs, tapes, descriptions and other files of the scenario limits. None of their URLs is dialled.

const (
	oneUpstream = "upstreams: {api: {url: 'http://127.0.0.1:1'}}\n"
	openAPIHead = "openapi: 3.0.0\nservers: [url: 'http://127.0.0.1:1']\n"
	tapeEntry   = `{"request":{"method":"POST","url":"http://127.0.0.1:1%s","postData":{"mimeType":"application/json","text":"{\"order\":%s}"},` +
		`"headers":[{"name":"Idempotency-Key","value":"%%[1]d"}]},"response":{"status":201,"headers":[]}}`
)

// fileCommand is a command that reads one kind of file.
type fileCommand struct {
	file string
	args []string
}

var (
	checkConfig = fileCommand{"sidecar.yaml", []string{"check"}}
	playTape    = fileCommand{"run.har", []string{"serve", "--tape", "run.har"}}
	initFromAPI = fileCommand{"api", []string{"init", "--stdout", "--openapi", "api"}}
)

func (c fileCommand) files(content string) files {
	contents := files{"sidecar.yaml": oneUpstream}
	contents[c.file] = content
	return contents
}

// filled repeats an item to about this many bytes.
func filled(size int, item string) string { return strings.Repeat(item, size/len(item)) }

func tapeOf(entries string) string { return `{"log":{"entries":[` + entries + `]}}` }

func routesOf(n int) string {
	return "routes: [" + repeated(n, "{name: r%[1]d, match: POST /r%[1]d, when: request.body.n == %[1]d}", ", ") + "]\n"
}

func profilesOf(n int) string {
	return "upstreams:\n" + repeated(n, "  u%[1]d: {profile: stripe, url: 'http://127.0.0.1:1/u%[1]d'}\n", "")
}

// aliasesOf is a route whose undo has a value under levels of ten aliases.
func aliasesOf(levels int, value string) string {
	text := oneUpstream + "routes:\n- name: r\n  match: POST /r\n  undo:\n    request: POST /undo\n    body:\n      a0: &a0 " + value + "\n"
	for n := range levels {
		text += fmt.Sprintf("      a%d: &a%[1]d [%s]\n", n+1, strings.Repeat(fmt.Sprintf("*a%d, ", n), 10))
	}
	return text
}

func (b *bench) fileRefusals() []refusal {
	refused := func(name string, c fileCommand, cause string, content func() string) refusal {
		return refusal{name, func(ctx context.Context) (cost, error) {
			return b.runCommand(ctx, c.files(content()), cause, c.args...)
		}}
	}
	return []refusal{
		refused("config: 1 MiB", checkConfig, "larger than", func() string { return filled(mib+1, "#") }),
		refused("config: text, by aliases", checkConfig, "of text", func() string { return aliasesOf(5, filled(10_000, "x")) }),
		refused("config: values, by aliases", checkConfig, "values", func() string { return aliasesOf(6, "x") }),
		refused("config: placeholders, by aliases", checkConfig, "${…}", func() string { return aliasesOf(5, "'${run}'") }),
		refused("config: text, by defaults", checkConfig, "of text", func() string {
			return oneUpstream + "defaults: {lock: " + filled(100_000, "x") + "}\n" + routesOf(5000)
		}),
		refused("config: size, by profiles", checkConfig, "profiles written out", func() string { return profilesOf(2000) }),
		refused("config: upstreams", checkConfig, "upstreams", func() string { return profilesOf(2001) }),
		refused("config: nesting", checkConfig, "nests", func() string { return aliasesOf(0, filled(100, "[")+filled(100, "]")) }),
		refused("config: a list", checkConfig, "items", func() string {
			return oneUpstream + "defaults: {fingerprint: {ignore: [" + repeated(257, "body.f%d", ", ") + "]}}"
		}),
		refused("config: one route", checkConfig, "limit for a route", func() string { return aliasesOf(3, filled(5000, "x")) }),
		refused("config: computed maps", checkConfig, "computed key", func() string {
			return aliasesOf(0, "'${[1]"+strings.Repeat(".map(x, {x: x})", 20)+"}'")
		}),
		{"a certificate: 16 MiB", func(ctx context.Context) (cost, error) {
			contents := checkConfig.files("upstreams: {api: {url: 'https://127.0.0.1:1', tls: {ca: ca.pem}}}")
			contents["ca.pem"] = filled(16*mib+1, "x")
			return b.runCommand(ctx, contents, "larger than", checkConfig.args...)
		}},
		refused("tape: 256 MiB", playTape, "larger than", func() string { return filled(256*mib+1, " ") }),
		refused("tape: entries, 30 MiB of {}", playTape, "entries", func() string { return tapeOf(filled(30*mib, "{},") + "{}") }),
		refused("tape: items, 255 MiB of {}", playTape, "items", func() string {
			return tapeOf(`{"request":{"headers":[` + filled(255*mib, "{},") + "{}]}}")
		}),
		refused("OpenAPI: 64 MiB", initFromAPI, "larger than", func() string { return filled(64*mib+1, " ") }),
		refused("OpenAPI: JSON, 60 MiB of {}", initFromAPI, "values", func() string { return `{"x":[` + filled(60*mib, "{},") + "{}]}" }),
		refused("OpenAPI: YAML, 60 MiB of {}", initFromAPI, "items", func() string { return "x:\n" + filled(60*mib, "- {}\n") }),
		refused("OpenAPI: merge keys", initFromAPI, "merges", func() string {
			return "a: &a {" + repeated(1000, "k%d: 1", ", ") + "}\nb:\n" + strings.Repeat("- <<: *a\n", 1000)
		}),
		refused("OpenAPI: aliases", initFromAPI, "aliases followed", func() string {
			return openAPIHead + "p: &p {in: header, name: a}\nitem: &item {post: {parameters: [" + strings.Repeat("*p, ", 10_000) + "]}}\n" +
				"paths:\n" + repeated(10_000, "  /p%d: *item\n", "")
		}),
		refused("backup: a record", fileCommand{"backup", []string{"restore", "backup"}}, "too long", func() string {
			return string(binary.AppendUvarint([]byte("idempotency-sidecar backup of ledger format 1\n\x01k"), 32*mib+1))
		}),
	}
}

func (b *bench) fileScalings() []scaling {
	// net takes off what the command costs for an input of size one, which is mostly its start.
	net := func(name string, size int, measure func(context.Context, int) (cost, error)) scaling {
		return scaling{name, size, func(ctx context.Context, size int) (cost, error) {
			base, err := measure(ctx, 1)
			if err != nil {
				return cost{}, err
			}
			used, err := measure(ctx, size)
			used.cpu -= base.cpu
			return used, err
		}}
	}
	command := func(c fileCommand, content func(int) string) func(context.Context, int) (cost, error) {
		return func(ctx context.Context, n int) (cost, error) {
			return b.runCommand(ctx, c.files(content(n)), "", c.args...)
		}
	}
	return []scaling{
		net("config: routes on one line", 500, command(checkConfig, func(n int) string { return oneUpstream + routesOf(n) })),
		net("config: upstreams with one profile", 40, command(checkConfig, profilesOf)),
		net("OpenAPI: collections of one name", 250, command(initFromAPI, func(n int) string {
			return openAPIHead + "made: &made {201: {schema: {properties: {id: {}, " + repeated(50, "f%d: {}", ", ") + "}}}}\npaths:\n" +
				repeated(n, "  /v%[1]d/items: {post: {responses: *made}}\n  /v%[1]d/items/{id}: {delete: {}}\n", "")
		})),
		net("tape: entries to load", 5000, func(ctx context.Context, n int) (cost, error) {
			return b.withTape(ctx, fmt.Sprintf(tapeEntry, "/orders", "%[1]d"), n, func(p *launch.Process) (cost, error) {
				peak, err := memoryMiB(p.PID(), "VmHWM")
				return cost{threadTime(p.PID()), peak}, err
			})
		}),
	}
}

func (b *bench) withTape(ctx context.Context, entry string, entries int, use func(*launch.Process) (cost, error)) (cost, error) {
	return b.serveCapped(ctx, playTape.files(tapeOf(repeated(entries, entry, ","))), use, playTape.args[1:]...)
}

func (b *bench) tapeScalings() []scaling {
	const entries = 1000
	// In path and order, # is the number of the entry or the call. The calls go to calledPath.
	calls := func(name string, count int, path, order, calledPath, want string) scaling {
		numbered := func(text, number string) string { return strings.ReplaceAll(text, "#", number) }
		entry := fmt.Sprintf(tapeEntry, numbered(path, "%[1]d"), numbered(order, "%[1]d"))
		return scaling{fmt.Sprintf("%d calls, %s", count, name), entries, func(ctx context.Context, n int) (cost, error) {
			return b.withTape(ctx, entry, n, func(p *launch.Process) (cost, error) {
				call := func(i int) error {
					number := fmt.Sprint(i * n / count)
					header := http.Header{"Idempotency-Key": {number}}
					return post(ctx, p, request{numbered(calledPath, number), header, `{"order":` + numbered(order, number) + "}"}, want)
				}
				if err := call(0); err != nil {
					return cost{}, err
				}
				awaitQuiet(ctx, p.PID())
				return costOf(p.PID(), func() (err error) {
					for i := 0; i < count && err == nil; i++ {
						err = call(i)
					}
					return err
				})
			})
		}}
	}
	return []scaling{
		calls("one path", 1000, "/orders", "#", "/orders", "replayed"),
		calls("equal requests", 1000, "/orders", "1", "/orders", "replayed"),
		calls("not on the tape", 100, "/orders/#", "1", "/orders/#/items", "not-on-tape"),
	}
}
