package redisstore

import (
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var luaFiles embed.FS

var (
	scriptSource = joinLua("common", "ledger", "counts", "log", "inflight", "batch")
	// scriptHashArg is boxed once, for all commands.
	scriptHashArg any = redis.NewScript(scriptSource).Hash()
)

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
