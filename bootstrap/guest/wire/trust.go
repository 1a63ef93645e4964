package wire

// TrustVariables name a bundle of roots, each to some programs. Most of those
// then read no other, so the bundle holds the image's roots too.
var TrustVariables = []string{
	"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"NPM_CONFIG_CAFILE", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// SystemRoots are where distributions keep their bundle. The first that exists counts.
var SystemRoots = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// MaxRoots is the largest file of roots that goes into a bundle, in bytes.
const MaxRoots = 2 << 20
