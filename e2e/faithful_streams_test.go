package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"
)

// These go in lock-step: a piece is sent only once the last has arrived, so one that is held back stalls the test.

// faithfulPieces has small ones, and one of this size, which should be past faithfulLimits.
func faithfulPieces(largest int) []string {
	return []string{"data: one\n\n", ":", " half a line", faithfulNoise(largest), "data: [DONE]\n\n"}
}

const faithfulLimits = "limits: {request_body: 256KiB, response_body: 256KiB}"

func TestEachWayGivesAnAnswerAsItIsSent(t *testing.T) {
	pieces := faithfulPieces(4 << 20)
	faithfulEachWay(t, faithfulIP, faithfulLimits, func(t *testing.T, way *faithfulWay) {
		next := make(chan string, 1)
		way.serve(func(w http.ResponseWriter, r *http.Request) {
			switch w.Header().Set("Content-Type", r.Header.Get("Accept")); r.URL.RawQuery {
			case "sized":
				w.Header().Set("Content-Length", fmt.Sprint(len(strings.Join(pieces, ""))))
			case "until-closed":
				w.Header().Set("Transfer-Encoding", "identity")
			}
			for range pieces {
				_ = http.NewResponseController(w).Flush()
				select {
				case piece := <-next:
					_, _ = io.WriteString(w, piece)
				case <-r.Context().Done():
					return
				}
			}
		})
		conn := way.dial()
		for _, call := range [][2]string{
			{"POST /chat?chunked", "text/event-stream"}, {"GET /file?sized", "application/octet-stream"},
			{"POST /orders?guarded", "text/event-stream"}, {"GET /lines?until-closed", "application/x-ndjson"},
		} {
			conn.head(call[0], "Accept: "+call[1], "Content-Length: 0")
			a := conn.begun(http.StatusOK) // the head comes before any piece
			for _, piece := range pieces {
				next <- piece
				faithfulExpect(t, a.Body, piece)
			}
			if rest, err := io.ReadAll(a.Body); len(rest) > 0 || err != nil {
				t.Fatalf("%s ended with %.80q (error: %v)", call[0], rest, err)
			}
		}
	})
}

func TestEachWayShowsThatAStreamWasCutOff(t *testing.T) {
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, _ *http.Request) {
			rawAnswer(w, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
		})
		if a := way.dial().call("GET /events", ""); a.Body != "one" || a.Err == nil {
			t.Errorf("got %+v, want the piece and then a broken answer", a)
		}
	})
}

// A model would otherwise go on writing, and charging, for nobody.
func TestEachWayEndsAStreamThatItsCallerLeaves(t *testing.T) {
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		ended := make(chan string, 1)
		way.serve(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			ended <- "ended"
		})
		conn := way.dial()
		conn.head("GET /events")
		conn.begun(http.StatusOK)
		_ = conn.Close()
		faithfulAwait(t, ended, "the end of the upstream's connection")
	})
}

func faithfulAwait(t *testing.T, from <-chan string, what string) string {
	t.Helper()
	select {
	case got := <-from:
		return got
	case <-time.After(time.Minute):
		t.Fatalf("gave up waiting for %s", what)
		return ""
	}
}

func TestEachWayGivesAnUploadAsItIsSent(t *testing.T) {
	// Of a body with a length, the first 8 KiB are read before the request goes on.
	pieces := append([]string{strings.Repeat("x", 8<<10)}, faithfulPieces(4<<20)...)
	faithfulEachWay(t, faithfulIP, faithfulLimits, func(t *testing.T, way *faithfulWay) {
		arrived := make(chan string, len(pieces))
		way.serve(func(_ http.ResponseWriter, r *http.Request) {
			for _, piece := range pieces {
				got := make([]byte, len(piece))
				n, _ := io.ReadFull(r.Body, got)
				arrived <- string(got[:n])
			}
			_, _ = io.Copy(io.Discard, r.Body)
		})
		conn := way.dial()
		for _, framing := range []string{"Transfer-Encoding: chunked", fmt.Sprint("Content-Length: ", len(strings.Join(pieces, "")))} {
			conn.head("POST /upload", framing)
			body, end := io.Writer(conn), ""
			if strings.HasSuffix(framing, "chunked") {
				body, end = httputil.NewChunkedWriter(conn), "0\r\n\r\n"
			}
			for i, piece := range pieces {
				if _, err := io.WriteString(body, piece); err != nil || faithfulAwait(t, arrived, fmt.Sprint("piece ", i)) != piece {
					t.Fatalf("with %s, piece %d was changed (error: %v)", framing, i, err)
				}
			}
			conn.write(end)
			rawRead(conn.answers).Is(t, http.StatusOK, "")
		}
	})
}

func TestEachWayCarriesAWebSocket(t *testing.T) {
	pieces := faithfulPieces(512 << 10)
	faithfulEachWay(t, faithfulIP, faithfulLimits, func(t *testing.T, way *faithfulWay) {
		ended := make(chan string, 1)
		way.serve(websocket.Handler(func(ws *websocket.Conn) {
			var err error
			for message := []byte("hello " + ws.Request().URL.RequestURI()); err == nil; {
				if err = websocket.Message.Send(ws, message); err == nil {
					err = websocket.Message.Receive(ws, &message)
				}
			}
			ended <- "ended"
		}).ServeHTTP)
		config := faithfulMust(websocket.NewConfig("http://"+way.host+"?v=1", "http://agent.localhost"))
		config.Location.Opaque, config.Protocol = strings.TrimPrefix(way.prefix, "http:")+"/socket", []string{"realtime"}
		conn := way.dial()
		ws, err := websocket.NewClient(config, conn)
		if err != nil {
			t.Fatal(err)
		}
		faithfulExpect(t, ws, "hello /socket?v=1")
		for _, piece := range pieces {
			if err := websocket.Message.Send(ws, []byte(piece)); err != nil {
				t.Fatal(err)
			}
			faithfulExpect(t, ws, piece)
		}
		_ = conn.Close()
		faithfulAwait(t, ended, "the end of the upstream's connection")
	})
}

func TestEachWaySwitchesProtocolsOnlyIfTheUpstreamDoes(t *testing.T) {
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/socket" { // the first frame comes in one piece with the head
				rawAnswer(w, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
			} else {
				faithfulCreated(w, r)
			}
		})
		upgrade, conn := []string{"Connection: keep-alive, Upgrade", "Upgrade: websocket"}, way.dial()
		conn.call("GET /no-socket", "", upgrade...).Is(t, http.StatusCreated, "")
		conn.call("POST /orders", "{}").Is(t, http.StatusCreated, "executed")
		conn.call("POST /orders", "{}", upgrade...).Is(t, http.StatusCreated, "replayed")
		conn.head("GET /socket", upgrade...)
		if a := conn.begun(http.StatusSwitchingProtocols); a.Header.Get("Upgrade") != "websocket" || !strings.EqualFold(a.Header.Get("Connection"), "upgrade") {
			t.Errorf("the head is %v", a.Header)
		}
		if rest, err := io.ReadAll(conn.answers); string(rest) != "\x81\x02hi" {
			t.Errorf("after the head came %q (error: %v)", rest, err)
		}
		way.saw("POST /orders", 1)
	})
}
