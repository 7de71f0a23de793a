package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

const megabyte = 1_000_000

// download measures the memory that one unguarded download adds to a proxy that has served nothing yet.
func (b *bench) download(ctx context.Context) error {
	block := make([]byte, megabyte)
	_, _ = rand.Read(block) // it never fails
	source := &http.Server{ReadHeaderTimeout: hangTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(b.Megabytes*megabyte))
		for range b.Megabytes {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	})}
	defer func() { _ = source.Close() }()
	setups := map[string]sidecarConfig{}
	for _, way := range []string{"plain", "TLS"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		setups[way] = sidecarConfig{url: "http://" + listener.Addr().String()}
		if way == "TLS" {
			setups[way] = sidecarConfig{url: "https://" + listener.Addr().String(), ca: b.upstream.certificate.file}
			listener = tls.NewListener(listener, b.upstream.certificate.config)
		}
		go func() { _ = source.Serve(listener) }() // a failure shows in the download
	}

	title := fmt.Sprintf("%d MB on no route", b.Megabytes)
	b.progress.Begin("download: "+title, int64(b.Rounds))
	section, most := b.report.Begin("download", title), 0.0
	for range b.Rounds {
		for _, proxy := range []string{"sidecar", "nginx"} {
			for _, way := range []string{"plain", "TLS"} {
				if proxy == "nginx" && b.peers.nginx == "" {
					continue
				}
				added, rate, err := b.downloadThrough(ctx, proxy, setups[way], block)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", proxy, way, err)
				}
				section.Add(proxy+", "+way, "MiB added at the peak", added)
				section.Add(proxy+", "+way, "MB a second", rate)
				if proxy == "sidecar" {
					most = max(most, added)
				}
			}
		}
		b.progress.Add(1)
	}
	section.Note("Every download arrived whole.")
	section.AtMost("MiB that any download added", most, 20)
	return nil
}

func (b *bench) downloadThrough(ctx context.Context, proxy string, how sidecarConfig, block []byte) (addedMiB, rate float64, err error) {
	if proxy == "nginx" {
		nginx, err := b.startNginx(ctx, nginxSingleProcess, how.url)
		if err != nil {
			return 0, 0, err
		}
		defer nginx.stop()
		return b.measureDownload(nginx.endpoint, nginx.pid, block)
	}
	sidecar, err := b.newSidecar(ctx, how)
	if err != nil {
		return 0, 0, err
	}
	defer sidecar.remove()
	return b.measureDownload(sidecar.endpoint, sidecar.sidecarPID, block)
}

// measureDownload takes the peak from the kernel, which misses no moment as sampling would.
func (b *bench) measureDownload(to endpoint, pid int, block []byte) (addedMiB, rate float64, err error) {
	const resetPeak = "5"
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0); err != nil {
		return 0, 0, fmt.Errorf("this scenario needs Linux's /proc: %w", err)
	}
	before, err := memoryMiB(pid, "VmRSS")
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if err := b.fetch(to, block); err != nil {
		return 0, 0, err
	}
	rate = float64(b.Megabytes) / time.Since(start).Seconds()
	peak, err := memoryMiB(pid, "VmHWM")
	return peak - before, rate, err
}

func (b *bench) fetch(to endpoint, block []byte) error {
	c, err := to.dial()
	if err != nil {
		return err
	}
	defer c.close()
	_ = c.conn.SetDeadline(time.Now().Add(hangTimeout + time.Duration(b.Megabytes)*time.Second))
	if _, err := c.conn.Write(append(to.head("GET", "/file"), "\r\n"...)); err != nil {
		return err
	}
	resp, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	got := make([]byte, len(block))
	for i := range b.Megabytes {
		if _, err := io.ReadFull(resp.Body, got); err != nil || !bytes.Equal(got, block) {
			return errors.Join(fmt.Errorf("megabyte %d of an answer with the status %d is not what was sent", i+1, resp.StatusCode), err)
		}
	}
	if n, err := io.Copy(io.Discard, resp.Body); n > 0 || err != nil {
		return errors.Join(errors.New("the download did not end where it should"), err)
	}
	return nil
}
