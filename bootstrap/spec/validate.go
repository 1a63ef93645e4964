package spec

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"
)

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

const maxName = 63

// CheckName accepts the names that are safe as file names and in commands.
func CheckName(name string) error {
	if len(name) > maxName || !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use up to %d lower-case letters, digits, '.', '_' and '-', starting with a letter or digit", name, maxName)
	}
	return nil
}

// ParseDuration reads a positive duration.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf(`%q is not a positive duration: write a number and a unit, such as "90s", "10m" or "1h30m"`, text)
	}
	return d, nil
}

// ParseURL reads an HTTP or HTTPS URL. It refuses a password, because URLs are
// stored in Terraform state and on hosts.
func ParseURL(text string) (string, error) {
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	switch {
	case err == nil && u.User != nil:
		return "", errors.New("the URL holds credentials, which would be stored in Terraform state: remove them")
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", fmt.Errorf(`%q is not a URL: write one such as "https://mirror.example.com/file"`, text)
	}
	return text, nil
}
