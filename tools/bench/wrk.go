package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/testutil"
)

func init() { register(90, "A real server under wrk", wrkTable) }

func wrkTable() {
	inScope(func(s *scope) {
		wrk := testutil.Need(s, "wrk")
		hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") })
		bare := server{"bare", false, func(int64) wrapper { return func(h http.Handler) http.Handler { return h } }}
		servers := withPeers(bare, perIP())
		for _, quota := range []int64{1e9, 1} {
			rates := make([][]float64, len(servers))
			for range *rounds {
				for i, limited := range servers {
					loopback := httptest.NewServer(limited.new(quota)(hello))
					report := must(exec.Command(wrk, "-t1", "-c32", "-d1s", loopback.URL).Output())
					loopback.Close()
					_, rate, _ := strings.Cut(string(report), "Requests/sec:")
					rates[i] = append(rates[i], must(strconv.ParseFloat(strings.Fields(rate)[0], 64)))
				}
			}
			header, cells := []string{"requests a second"}, []string{map[bool]string{true: "admitted", false: "refused"}[quota > 1]}
			for i, limited := range servers {
				header, cells = append(header, limited.name), append(cells, fmt.Sprintf("%.0f", median(rates[i])))
			}
			printRow(header, cells)
		}
	})
}
