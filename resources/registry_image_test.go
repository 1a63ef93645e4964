package resources

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestCredentialsGoToTheirRegistryHoweverItIsSpelt(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	host, err := registry.ParseHost("Registry.Example.com")
	if err != nil {
		t.Fatal(err)
	}
	login := spec.RegistryAuth{Username: "ci", Password: "secret"}
	s := &step{ctx: t.Context(), Shared: &Shared{RegistryAuth: map[string]spec.RegistryAuth{host: login}}}
	for name, want := range map[string]spec.RegistryAuth{
		"Registry.Example.com/app":      login,
		"registry.example.com/app":      login,
		"registry.example.com:5000/app": {},
	} {
		if got, err := s.registryImage(name, false); err != nil || got.auth != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
