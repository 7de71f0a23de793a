//go:build unix

package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	random "math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// drillAgentStep has the steps of a program that ends with status 1 at its first failure.
func drillAgentStep(verb, rest string, input *bufio.Reader) {
	words := strings.SplitN(strings.ReplaceAll(rest, "RANDOM", rand.Text()), " ", 3)
	switch verb {
	case "must": // METHOD URL BODY
		if _, ok := drillAgentCall(words[0], words[1], words[2]); !ok {
			os.Exit(1)
		}
	case "retry": // it tries twice under one key, as an SDK does
		runAgentHeader.Set("Idempotency-Key", fmt.Sprintf("%08x-1d2e-4f3a-9b8c-%012x", random.Uint32(), random.Int64N(1<<48)))
		if _, ok := drillAgentCall(words[0], words[1], words[2]); !ok {
			drillAgentStep("must", rest, input)
		}
	case "in-a-new-step":
		runAgentHeader.Set("Sidecar-Step", rand.Text())
		drillAgentStep("must", rest, input)
	case "from-input":
		line, _ := input.ReadString('\n')
		drillAgentStep("must", rest+" "+line, input)
	case "converse":
		drillAgentConverse(words[0], words[1])
	case "dial":
		conn, err := net.Dial("tcp", rest)
		if err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		_ = conn.Close()
	case "checkpoint": // it has nothing to do once the file exists
		if _, err := os.Stat(rest); err == nil {
			os.Exit(0)
		}
	case "finish":
		_ = os.WriteFile(rest, nil, 0o600)
	case "hang":
		time.Sleep(time.Minute)
	default:
		panic(verb)
	}
}

func drillAgentCall(method, target, body string) (answer []byte, ok bool) {
	request, err := http.NewRequest(method, target, io.NopCloser(strings.NewReader(body))) // net/http cannot send this body again by itself
	if err != nil {
		panic(err)
	}
	request.Header, request.ContentLength = runAgentHeader.Clone(), int64(len(body))
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		fmt.Println("failed:", err)
		return []byte(err.Error()), false
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ = io.ReadAll(response.Body)
	fmt.Printf("%d %s\n", response.StatusCode, answer)
	return answer, response.StatusCode < http.StatusBadRequest
}

// drillAgentConverse is an agent loop. It gives each result of its tool to the model, errors too, until the model is done.
func drillAgentConverse(model, tool string) {
	for messages := []map[string]string{{"role": "user", "content": "Refund order 7."}}; ; {
		prompt, _ := json.Marshal(map[string]any{"model": "m", "messages": messages})
		reply, ok := drillAgentCall("POST", model, string(prompt))
		if !ok {
			os.Exit(1)
		} else if !bytes.Contains(reply, []byte("tool_calls")) {
			return
		}
		result, _ := drillAgentCall("POST", tool, `{"order":7}`)
		messages = append(messages, map[string]string{"role": "tool", "content": string(result)})
	}
}
