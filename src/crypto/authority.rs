//! A private certificate authority, whose certificates hosts trust through their ISO.

use std::sync::Arc;

use aws_lc_rs::hmac;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde::{Deserialize, Serialize};

use crate::model::secret::Secret;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("not a PEM certificate and key: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("the certificate and key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

/// A certificate (or chain) and its private key, in PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TlsIdentity {
    pub certificate: String,
    pub key: Secret,
}

impl TlsIdentity {
    pub fn certified_key(&self) -> Result<CertifiedKey, CertificateError> {
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes())?;
        Ok(CertifiedKey::from_der(chain, key, &super::provider())?)
    }

    pub fn server_config(&self) -> Result<Arc<ServerConfig>, CertificateError> {
        let only = Arc::new(SingleCertAndKey::from(self.certified_key()?));
        let builder = ServerConfig::builder_with_provider(super::provider()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(only)))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Authority(TlsIdentity);

impl Authority {
    pub fn generate(common_name: &str) -> Result<Self, CertificateError> {
        let mut params = timeless(common_name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self(TlsIdentity { certificate: params.self_signed(&key)?.pem(), key: Secret::new(key.serialize_pem()) }))
    }

    /// The CA's own certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.0.certificate
    }

    /// A secret that all who share this CA agree on, and that tells nothing of its key.
    pub fn derive_secret(&self, purpose: &str) -> Secret {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.key.expose().as_bytes());
        Secret::new(hex::encode(&hmac::sign(&key, purpose.as_bytes()).as_ref()[..16]))
    }

    pub fn issuer(&self) -> Result<Issuer<'static, KeyPair>, CertificateError> {
        Ok(Issuer::from_ca_cert_pem(&self.0.certificate, KeyPair::from_pem(self.0.key.expose())?)?)
    }

    /// A server certificate for `hosts`, each a DNS name or an IP address without brackets.
    pub fn issue_server(&self, hosts: &[String]) -> Result<TlsIdentity, CertificateError> {
        let mut params = timeless("rackjoin server", hosts.to_vec())?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &self.issuer()?)?.pem();
        Ok(TlsIdentity { certificate, key: Secret::new(key.serialize_pem()) })
    }
}

/// A new server's clock is often years off, so validity runs from the epoch to far ahead.
fn timeless(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(2200, 1, 1);
    Ok(params)
}
