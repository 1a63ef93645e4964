//go:build !unix

package filedigest

import "os"

// stamp remembers nothing where any program can set a file's times back.
func stamp(*os.File) string { return "" }
