//go:build !unix

package filedigest

// stamp turns the cache off on systems where any program can set a file's times back.
func stamp(string) string { return "" }
