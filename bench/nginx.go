package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// nginxConfig is a plain proxy at its best: no log, no connection ever closed, and no body spilled
// to disk. It takes the settings of the process, the address with its options, the certificate and
// its key, and the upstream's scheme and address.
const nginxConfig = `
daemon off;
pid nginx.pid;
%s
http {
  access_log off;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  uwsgi_temp_path temp;
  scgi_temp_path temp;
  client_max_body_size 0;
  keepalive_requests 1000000000;
  ssl_certificate %[3]q;
  ssl_certificate_key %[4]q;
  upstream api {
    server %[6]s;
    keepalive 4096;
    keepalive_requests 1000000000;
  }
  server {
    listen %[2]s;
    location /bench/ {
      proxy_pass %[5]s://api/;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_request_buffering off;
      proxy_max_temp_file_size 0;
      client_body_buffer_size 64k;
      proxy_buffer_size 64k;
      proxy_buffers 4 64k;
    }
  }
}
`

const (
	nginxWorkers       = "worker_processes auto;\nworker_rlimit_nofile 16384;\nevents { worker_connections 16384; }"
	nginxSingleProcess = "master_process off;\nevents {}"
)

// startNginx starts nginx, the upper bound for a proxy. In front of an https URL it uses TLS on both sides.
func (b *bench) startNginx(ctx context.Context, process, url string) (*server, error) {
	scheme, upstream, _ := strings.Cut(url, "://")
	cert, options := b.upstream.certificate, " reuseport"
	if scheme == "https" {
		options += " ssl"
	}
	s, err := b.startServer(ctx, b.peers.nginx, func(addr, dir string) ([]string, error) {
		config := fmt.Appendf(nil, nginxConfig, process, addr+options, cert.file, cert.keyFile, scheme, upstream)
		return []string{"-p", dir, "-c", "nginx.conf", "-e", "stderr"}, os.WriteFile(filepath.Join(dir, "nginx.conf"), config, 0o600)
	})
	if err == nil && scheme == "https" {
		s.issuer = cert.file
	}
	return s, err
}
