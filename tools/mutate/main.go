// Command mutate breaks the algorithms and their Lua twins, one comparison or rounding at a time,
// and lists the changes that no test notices. Run it from the tools folder, with the files to
// break (named from the library's root) or none for all. It edits no file: the changes are overlays of the go command.
//
// With -engine it makes the named faults of faults.go instead, all or those given, and fails unless
// the model test alone catches each.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var swaps = map[string]string{
	" < ": " <= ", " <= ": " < ", " > ": " >= ", " >= ": " > ",
	" - 1": " - 0", " + 1": " + 0", "-1": "-0", "+1": "+0", "+ 999": "+ 0",
	"MulDivUp(": "MulDiv(", "MulDiv(": "MulDivUp(", "ceilDiv(": "floorDiv(", "floorDiv(": "ceilDiv(",
	"min(": "max(", "max(": "min(",
}

var (
	breakable = regexp.MustCompile(` [<>]=? | [-+] 1\b|[-+]1\b|\+ 999|MulDiv(Up)?\(|(ceil|floor)Div\(|\b(min|max)\(`)
	comment   = regexp.MustCompile(`(//|--) .*|^func .*[^}]$`)

	memoryTests = []string{"./internal/algo"}
	rootTests   = []string{".", "-short", "-run", "InFlight|Queue|Header|ALog|Flood|Constructors|Allocate"}
	redisTests  = []string{"./redisstore", "-run", "Standalone|Agree|Format|EveryKey|ALog|BadValue|Resent|Batch|RoundTrip"}
)

func main() {
	engine := flag.Bool("engine", false, "try the engine's named faults on the model test")
	flag.Parse()
	must(0, os.Chdir(".."))
	dir := must(os.MkdirTemp("", "mutate"))
	defer os.RemoveAll(dir)
	if !*engine {
		breakArithmetic(dir, flag.Args())
	} else if !breakEngine(dir, flag.Args()) {
		log.Panic("the model test has missed a fault")
	}
}

func breakArithmetic(dir string, files []string) {
	if len(files) == 0 {
		files = append(must(filepath.Glob("internal/algo/*.go")), must(filepath.Glob("redisstore/lua/*.lua"))...)
	}
	if !survives("", "") {
		log.Panic("the tests fail without any change")
	}
	tried, survived := 0, 0
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		lines := strings.Split(string(must(os.ReadFile(file))), "\n")
		for i, line := range lines {
			for _, at := range breakable.FindAllStringIndex(comment.ReplaceAllString(line, ""), -1) {
				lines[i] = line[:at[0]] + swaps[line[at[0]:at[1]]] + line[at[1]:]
				overlay := writeOverlay(dir, file, strings.Join(lines, "\n"))
				if tried++; survives(overlay, file) {
					survived++
					fmt.Printf("%s:%d:%d: %s\n", file, i+1, at[0]+1, strings.TrimSpace(lines[i]))
				}
			}
			lines[i] = line
		}
	}
	fmt.Printf("%d of %d changes went unnoticed\n", survived, tried)
}

func survives(overlay, file string) bool {
	if filepath.Ext(file) == ".lua" {
		return passes(overlay, redisTests)
	}
	return passes(overlay, memoryTests) && passes(overlay, redisTests) && passes(overlay, rootTests)
}

func writeOverlay(dir, file, text string) (path string) {
	changed, path := filepath.Join(dir, "changed"), filepath.Join(dir, "overlay.json")
	overlay := must(json.Marshal(map[string]any{"Replace": map[string]string{file: changed}}))
	must(0, os.WriteFile(changed, []byte(text), 0o600))
	must(0, os.WriteFile(path, overlay, 0o600))
	return path
}

func passes(overlay string, tests []string) bool {
	return exec.Command("go", testArgs(overlay, tests)...).Run() == nil
}

func testArgs(overlay string, tests []string) []string {
	return append([]string{"test", "-overlay=" + overlay, "-vet=off", "-ldflags=-s -w", "-failfast", "-timeout=45s"}, tests...)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
