// Command wordcount counts the words in the file that it is given, or else in
// its input. Build it with GOOS=wasip1 GOARCH=wasm.
package main

import (
	"bufio"
	"fmt"
	"os"
)

func main() {
	input := os.Stdin
	if len(os.Args) > 1 {
		var err error
		input, err = os.Open(os.Args[1])
		check(err)
	}
	words, count := bufio.NewScanner(input), 0
	for words.Split(bufio.ScanWords); words.Scan(); {
		count++
	}
	check(words.Err())
	fmt.Println(count)
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}
