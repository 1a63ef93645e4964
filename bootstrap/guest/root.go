//go:build linux

package guest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// account resolves the user that a call names.
func (s *sandbox) account(name string) (user, error) {
	if name == "" {
		return s.user, nil
	}
	u, err := readAccounts().lookUp(name)
	switch {
	case err != nil:
		return user{}, &wire.Error{Code: wire.NoSuchUser, Message: err.Error()}
	case u.uid == s.user.uid && (u.gid == s.user.gid || !strings.Contains(name, ":")):
		return s.user, nil
	case !s.allowRoot:
		return user{}, &wire.Error{Code: wire.OtherUser, Message: fmt.Sprintf("to act as %q, the sandbox's profile needs allow_root = true", name)}
	case u.uid == s.user.uid:
		u.home = s.user.home
	}
	if info, err := os.Stat(u.home); err != nil || !info.IsDir() {
		u.home = "/"
	}
	return u, nil
}

// names gives the names of a file's owner and group, or else their numbers.
func (a accounts) names(uid, gid uint32) (owner, group string) {
	return a.users.name(uid), a.groups.name(gid)
}

func (t table) name(id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if _, row, _ := t.find(number); row != nil {
		return row[0]
	}
	return number
}

// allowSudo lets u use sudo without a password, also if sudo is installed later.
// It is best effort: a profile may have mounted these files read-only.
func allowSudo(u user) {
	rules := fmt.Sprintf("Defaults env_keep += %q\n#%d ALL=(ALL:ALL) NOPASSWD: ALL\n", strings.Join(wire.TrustVariables, " "), u.uid)
	_ = os.MkdirAll("/etc/sudoers.d", 0o755)
	_ = os.WriteFile("/etc/sudoers.d/sandfleet", []byte(rules), 0o440)

	// PAM takes a user who has no row in /etc/shadow for a locked one.
	name := readAccounts().users.name(u.uid)
	shadow, _ := os.ReadFile("/etc/shadow")
	if !slices.ContainsFunc(parseTable(string(shadow), 2), func(row []string) bool { return row[0] == name }) {
		_ = os.WriteFile("/etc/shadow", append([]byte(name+":*:::::::\n"), shadow...), 0o600)
	}
}
