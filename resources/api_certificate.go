package resources

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	expiryNotice = 21 * 24 * time.Hour
	maxKeyFile   = 1 << 20
)

// checkCertificate reports at plan what would make clients refuse a given certificate.
func (m *apiModel) checkCertificate(s *step) {
	if m.Certificate == nil {
		return
	}
	api, at := m.spec(s), path.Root("certificate")
	leaf, err := apicert.CheckGiven(api.Certificate, api.Domain, time.Now())
	if err != nil {
		s.diags.AddAttributeError(at, "Invalid value for certificate", sentence(fmt.Errorf("the certificate cannot serve the API: %w", err)))
		return
	}
	if leaf.VerifyHostname("8000-id."+api.Domain) != nil {
		s.diags.AddAttributeWarning(at, "The certificate is not for *."+api.Domain, "Clients must use env_without_dns. Links to ports and signed URLs will not work.")
	}
	if time.Until(leaf.NotAfter) < expiryNotice {
		s.diags.AddAttributeWarning(at, "The API's certificate expires soon", "It is valid until "+leaf.NotAfter.Format(time.DateOnly)+". Apply a new one before then.")
	}
	// A plan may run where the file is not, as a pipeline's read-only job does.
	if _, err := m.givenKey(s); err != nil && !errors.Is(err, os.ErrNotExist) {
		s.diags.AddAttributeError(at, "The certificate lacks its key", sentence(err))
	}
}

// givenKey returns the key of the given certificate, or "" if there is no certificate.
func (m *apiModel) givenKey(s *step) (string, error) {
	if m.Certificate == nil {
		return "", nil
	}
	var written types.String
	s.diags.Append(s.config.GetAttribute(s.ctx, path.Root("private_key_wo"), &written)...)
	key := written.ValueString()
	if m.PrivateKeyFile != nil {
		file, err := os.Open(localPath(*m.PrivateKeyFile))
		if err == nil {
			defer file.Close()
			key, err = spec.ReadText(file, maxKeyFile)
		}
		if err != nil {
			return "", fmt.Errorf("read private_key_file: %w", err)
		}
	} else if written.IsNull() {
		return "", errors.New("set private_key_wo or private_key_file")
	}
	return apicert.ParseGivenKey(clean(spec.ParseCertificates, m.Certificate), key)
}
