//go:build linux

package e2b

// A Credential is what a route asks of its caller.
type Credential string

// The credentials. The first opens the routes of the API's own address, and the
// others those of one sandbox's address.
const (
	APIKey       Credential = "API key"
	AccessToken  Credential = "access token"
	TrafficToken Credential = "traffic token"
)

// A Route is one thing that the API answers.
type Route struct {
	// Pattern is in the form of http.ServeMux.
	Pattern string
	Needs   Credential
	// signedFor is the operation for which a signature may replace the access token.
	signedFor string
	serve     func(*call) error
}

// Routes lists every route. No request is served in any other way, and each is
// checked for its credential before its handler runs.
func Routes() []Route {
	key := func(pattern string, serve func(*call) error) Route {
		return Route{Pattern: pattern, Needs: APIKey, serve: serve}
	}
	token := func(pattern string, serve func(*call) error) Route {
		return Route{Pattern: pattern, Needs: AccessToken, serve: serve}
	}
	const process, filesystem = "POST /process.Process/", "POST /filesystem.Filesystem/"
	return []Route{
		key("POST /sandboxes", create),
		key("POST /v2/sandboxes", create),
		key("GET /sandboxes", list),
		key("GET /v2/sandboxes", list),
		key("GET /sandboxes/{id}", info),
		key("DELETE /sandboxes/{id}", kill),
		key("POST /sandboxes/{id}/connect", connect),
		key("POST /v2/sandboxes/{id}/connect", connect),
		key("POST /sandboxes/{id}/timeout", setTimeout),
		key("GET /sandboxes/{id}/metrics", metrics),
		key("PUT /sandboxes/{id}/network", updateNetwork),
		key("POST /sandboxes/{id}/pause", pause),
		key("POST /sandboxes/{id}/fork", fork),
		key("POST /sandboxes/{id}/snapshots", createSnapshot),
		key("GET /snapshots", listSnapshots),
		key("DELETE /templates/{id}", deleteSnapshot),
		key("GET /sandboxes/metrics", lacking("")),
		key("/", lackingByPath),

		token("GET /health", health),
		{Pattern: "GET /files", Needs: AccessToken, signedFor: "read", serve: download},
		{Pattern: "POST /files", Needs: AccessToken, signedFor: "write", serve: upload},
		token(process+"Start", streaming(startCommand)),
		token(process+"Connect", streaming(attachCommand)),
		token(process+"List", unary(listCommands)),
		token(process+"SendInput", unary(sendInput)),
		token(process+"StreamInput", streamInput),
		token(process+"CloseStdin", unary(closeInput)),
		token(process+"SendSignal", unary(sendSignal)),
		token(process+"Update", unary(resize)),
		token(filesystem+"Stat", unary(stat)),
		token(filesystem+"ListDir", unary(listDir)),
		token(filesystem+"MakeDir", unary(makeDir)),
		token(filesystem+"Move", unary(move)),
		token(filesystem+"Remove", unary(remove)),
		token(filesystem+"WatchDir", streaming(watchDir)),
		token(filesystem+"CreateWatcher", unary(createWatcher)),
		token(filesystem+"GetWatcherEvents", unary(watcherEvents)),
		token(filesystem+"RemoveWatcher", unary(removeWatcher)),
		token("/", lacking("")),

		{Pattern: "/", Needs: TrafficToken, serve: proxyPort},
	}
}
