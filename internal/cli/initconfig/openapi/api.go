package openapi

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Title is the API's name.
func (d *Document) Title() string { return d.resolve(d.root["info"]).text("title") }

// Servers lists the API's URLs, with their variables at their defaults. One may be relative.
func (d *Document) Servers() []string {
	if !d.isSwagger() {
		return d.servers(d.root)
	}
	host, base := d.root.text("host"), "/"+strings.TrimPrefix(d.root.text("basePath"), "/")
	if host == "" {
		return []string{base}
	}
	scheme := "https"
	if schemes := d.root.list("schemes"); slices.Contains(schemes, "http") && !slices.Contains(schemes, "https") {
		scheme = "http"
	}
	return []string{scheme + "://" + host + strings.TrimRight(base, "/")}
}

var serverVariable = regexp.MustCompile(`\{[^{}]*\}`)

func (d *Document) servers(o object) (urls []string) {
	for _, item := range o.list("servers") {
		server := d.resolve(item)
		url := serverVariable.ReplaceAllStringFunc(server.text("url"), func(written string) string {
			if variable := d.resolve(d.resolve(server["variables"])[strings.Trim(written, "{}")]); variable["default"] != nil {
				return variable.text("default")
			}
			return written
		})
		if strings.HasPrefix(url, "//") {
			url = "https:" + url
		}
		urls = append(urls, strings.TrimRight(strings.TrimSpace(url), "/"))
	}
	return urls
}

// Scheme is a way to authenticate. In and Name are set for the type apiKey.
type Scheme struct{ Type, In, Name string }

// Schemes lists the API's security schemes.
func (d *Document) Schemes() (schemes []Scheme) {
	all := d.resolve(d.resolve(d.root["components"])["securitySchemes"])
	if d.isSwagger() {
		all = d.resolve(d.root["securityDefinitions"])
	}
	for _, name := range all.names() {
		s := d.resolve(all[name])
		schemes = append(schemes, Scheme{s.text("type"), s.text("in"), s.text("name")})
	}
	return schemes
}

// Operation is one method on one path.
type Operation struct {
	Method, Path, ID, Summary, Description string
	// Servers is set if the operation has its own.
	Servers []string
	// Parameters leaves out the body and its fields.
	Parameters []Parameter
	// RequestBody is the schema of the request. ResponseBody is the schema of the first successful response.
	RequestBody, ResponseBody Schema
	TakesBody, NeedsBody      bool
	// Successes are its 2xx statuses, as written.
	Successes []string
}

// Parameter is a value in a request's path, query, headers or cookies.
type Parameter struct {
	In, Name string
	Required bool
	// Type is such as "string" or "integer", and is "" if the description does not say.
	Type string
}

// Writes lists the operations whose method may change something, by path.
func (d *Document) Writes() []*Operation { return d.operations("post", "put", "patch", "delete") }

// Reads lists the operations whose method is GET, by path.
func (d *Document) Reads() []*Operation { return d.operations("get") }

func (d *Document) operations(methods ...string) (found []*Operation) {
	paths := d.resolve(d.root["paths"])
	for _, path := range paths.names() {
		if !strings.HasPrefix(path, "/") { // an extension
			continue
		}
		item := d.resolve(paths[path])
		for _, method := range methods {
			if o := d.resolve(item[method]); o != nil {
				found = append(found, d.operation(strings.ToUpper(method), path, item, o))
			}
		}
	}
	return found
}

func (d *Document) operation(method, path string, item, o object) *Operation {
	op := &Operation{Method: method, Path: path, ID: o.text("operationId"), Summary: o.text("summary"), Description: o.text("description")}
	op.Servers = d.servers(o)
	if op.Servers == nil {
		op.Servers = d.servers(item)
	}
	body := d.resolve(o["requestBody"])
	op.RequestBody, op.NeedsBody = d.content(body, "json", "x-www-form-urlencoded"), body.is("required")
	op.TakesBody = body != nil
	for _, value := range slices.Concat(item.list("parameters"), o.list("parameters")) {
		switch p := d.resolve(value); p.text("in") {
		case "body", "formData":
			op.TakesBody, op.NeedsBody = true, op.NeedsBody || p.is("required")
			if p["schema"] != nil {
				op.RequestBody = Schema{d, p["schema"]}
			}
		default:
			op.Parameters = append(op.Parameters, Parameter{p.text("in"), p.text("name"), p.is("required"), cmp.Or(p.text("type"), Schema{d, p["schema"]}.Type())})
		}
	}
	responses := d.resolve(o["responses"])
	op.Successes = slices.DeleteFunc(responses.names(), func(status string) bool { return !strings.HasPrefix(status, "2") })
	for _, status := range op.Successes {
		if op.ResponseBody.value == nil {
			op.ResponseBody = d.content(d.resolve(responses[status]), "json")
		}
	}
	return op
}

// content is the schema of a body in one of these formats.
func (d *Document) content(body object, formats ...string) Schema {
	if body["schema"] != nil { // Swagger
		return Schema{d, body["schema"]}
	}
	types := d.resolve(body["content"])
	names := types.names()
	for _, format := range append(formats, "*/*") {
		for _, name := range names {
			if strings.Contains(name, format) {
				return Schema{d, d.resolve(types[name])["schema"]}
			}
		}
	}
	return Schema{}
}
