//go:build !unix

package filedigest

// stamp remembers nothing where any program can set a file's times back.
func stamp(string) string { return "" }
