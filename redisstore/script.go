package redisstore

import (
	"embed"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

var (
	scriptSource = joinLua("common", "ledger", "counts", "log", "inflight", "batch")
	// scriptHashArg is boxed once, for all commands.
	scriptHashArg any = redis.NewScript(scriptSource).Hash()
	// sourceWithStruct is the script for a server whose Lua has no struct library.
	sourceWithStruct = sync.OnceValue(func() string { return joinLua("struct") + scriptSource })
)

// lacksStruct reports whether the script has failed for want of the struct library. The second wording
// is that of a miniredis that does not protect its globals.
func lacksStruct(err error) bool {
	return strings.Contains(err.Error(), "global variable 'struct'") || strings.Contains(err.Error(), "(nil) with key 'pack'")
}

func joinLua(names ...string) string {
	var source []byte
	for _, name := range names {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source = append(source, text...)
	}
	return string(source)
}
