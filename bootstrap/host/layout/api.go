package layout

// APIService is the unit of the network API.
const APIService = "sandfleet-api.service"

// APIUser is the user and the group that the API runs as. It needs no account: it
// is from a range that systemd leaves unassigned.
const APIUser = 65530

// API holds the host's keys for the network API.
func API() string { return Data + "/api" }

// APIConfig is the only file there that the API's process can read.
func APIConfig() string { return API() + "/config.json" }
