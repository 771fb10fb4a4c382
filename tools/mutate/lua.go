package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"
)

// This file breaks the Redis script, one comparison or rounding at a time. Each mutant needs a build.

var (
	luaSwaps = map[string]string{
		" < ": " <= ", " <= ": " < ", " > ": " >= ", " >= ": " > ",
		" - 1": " - 0", " + 1": " + 0", "-1": "-0", "+1": "+0", "+ 999": "+ 0",
		"MulDivUp(": "MulDiv(", "MulDiv(": "MulDivUp(", "ceilDiv(": "floorDiv(", "floorDiv(": "ceilDiv(",
		"min(": "max(", "max(": "min(",
	}
	luaBreakable = regexp.MustCompile(` [<>]=? | [-+] 1\b|[-+]1\b|\+ 999|MulDiv(Up)?\(|(ceil|floor)Div\(|\b(min|max)\(`)
	luaTests     = []string{"./redisstore", "-run", "Standalone|Agree|Format|EveryKey|ALog|BadValue|Resent|Batch|RoundTrip"}
)

func breakLua(dir string, files []string) {
	if output, passed := goTest("", luaTests...); !passed {
		log.Panicf("the tests fail without any change:\n%s", output)
	}
	tried, survived := 0, 0
	for _, file := range files {
		lines := strings.Split(string(must(os.ReadFile(file))), "\n")
		for i, line := range lines {
			code, _, _ := strings.Cut(line, "-- ")
			for _, at := range luaBreakable.FindAllStringIndex(code, -1) {
				lines[i] = line[:at[0]] + luaSwaps[line[at[0]:at[1]]] + line[at[1]:]
				tried++
				if _, passed := goTest(writeOverlay(dir, map[string]string{file: strings.Join(lines, "\n")}), luaTests...); passed {
					survived++
					fmt.Printf("%s:%d:%d: %s\n", file, i+1, at[0]+1, strings.TrimSpace(lines[i]))
				}
			}
			lines[i] = line
		}
	}
	fmt.Printf("%d of %d Lua mutants survived.\n", survived, tried)
}
