//! TLS to a BMC, whose certificate is rarely one that a browser would take.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_parser::certificate::X509CertificateParser;
use x509_parser::nom::Parser;
use x509_parser::public_key::PublicKey;
use x509_parser::x509::SubjectPublicKeyInfo;

use super::Target;
use super::error::{BmcError, Cause, Result};
use crate::crypto::{provider, sha256_hex};
use crate::model::bmc::{BmcTls, Fingerprint, ca_certificates};

const SHORTEST_RSA_KEY: usize = 2048;

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
    verifier: Arc<Verifier>,
}

impl Tls {
    pub(super) fn new(target: &Target, address: std::net::IpAddr) -> Result<Self> {
        let unusable = |error: &dyn std::fmt::Display| BmcError::new(Cause::TlsFailed, format!("bmc.tls: {error}"));
        let provider = provider();
        let (trust, pin) = match &target.tls {
            BmcTls::Pin => (Trust::Pinned, target.pinned.as_ref()),
            BmcTls::Fingerprint(fingerprint) => (Trust::Pinned, Some(fingerprint)),
            BmcTls::Insecure => (Trust::Anything, None),
            BmcTls::Ca(pem) => {
                let given = ca_certificates(pem).map_err(|error| unusable(&error))?;
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(given.iter().cloned());
                let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
                (Trust::Signed { given, chains: chains.map_err(|error| unusable(&error))? }, None)
            }
        };
        let verifier = Arc::new(Verifier {
            trust,
            algorithms: provider.signature_verification_algorithms,
            state: Mutex::new(VerifierState { fingerprint: pin.map(ToString::to_string), objection: None }),
        });
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(&error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_no_client_auth();
        // A resumed handshake shows no certificate, and small TLS stacks get resumption wrong.
        config.resumption = Resumption::disabled();
        let name = ServerName::try_from(target.address.host().to_owned()).unwrap_or(address.into());
        Ok(Self { connector: Arc::new(config).into(), name, verifier })
    }

    pub(super) fn fingerprint(&self) -> Option<Fingerprint> {
        self.verifier.state.lock().fingerprint.as_deref()?.parse().ok()
    }

    pub(super) async fn connect(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let outcome = self.connector.connect(self.name.clone(), socket).await;
        outcome.map_err(|error| self.verifier.state.lock().objection.take().unwrap_or_else(|| explain(&error)))
    }
}

fn explain(error: &std::io::Error) -> BmcError {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::PeerIncompatible::{ServerDoesNotSupportTls12Or13, ServerTlsVersionIsDisabledByOurConfig};
    let (cause, what) = match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(
            Error::AlertReceived(ProtocolVersion)
            | Error::PeerIncompatible(ServerDoesNotSupportTls12Or13 | ServerTlsVersionIsDisabledByOurConfig),
        ) => (Cause::TlsTooOld, "the BMC speaks only TLS 1.1 or older"),
        Some(Error::AlertReceived(HandshakeFailure | InsufficientSecurity) | Error::PeerIncompatible(_)) => {
            (Cause::TlsTooOld, "the BMC offers only old TLS ciphers, such as CBC, DHE or static RSA")
        }
        Some(Error::InvalidMessage(_)) => (Cause::TlsFailed, "what answers on this port does not speak TLS"),
        Some(_) => (Cause::TlsFailed, "the TLS handshake with the BMC failed"),
        None => (Cause::Unreachable, "the BMC hung up in the TLS handshake, as one does that is busy or lacks TLS 1.2"),
    };
    BmcError::new(cause, format!("{what}: {error}"))
}

#[derive(Debug)]
enum Trust {
    Pinned,
    Signed { given: Vec<CertificateDer<'static>>, chains: Arc<WebPkiServerVerifier> },
    Anything,
}

#[derive(Debug)]
struct VerifierState {
    fingerprint: Option<String>,
    /// Why the last handshake was stopped, which rustls's own error has no room for.
    objection: Option<BmcError>,
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
    state: Mutex<VerifierState>,
}

impl Verifier {
    fn object(&self, objection: BmcError) -> Error {
        self.state.lock().objection = Some(objection);
        CertificateError::ApplicationVerificationFailure.into()
    }

    /// Checks the handshake against the bare key, since rustls's own functions refuse an X.509 v1 certificate.
    fn verify_with_key(
        &self,
        certificate: &CertificateDer<'_>,
        verify: impl FnOnce(&SubjectPublicKeyInfo<'_>) -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if matches!(self.trust, Trust::Anything) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, parsed) = parser.parse(certificate).map_err(|_| CertificateError::BadEncoding)?;
        verify(parsed.public_key()).map_err(|error| match parsed.public_key().parsed() {
            Ok(PublicKey::RSA(key)) if key.key_size() < SHORTEST_RSA_KEY => {
                let message = format!("the BMC's RSA key has only {} bits, too few to be checked", key.key_size());
                let hint = "Give the BMC a new certificate with a key of 2048 bits or more, or set bmc.tls to \
                            \"insecure\" (--bmc-insecure).";
                self.object(BmcError::new(Cause::TlsTooOld, message).or_hint(Some(hint)))
            }
            _ => error,
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let shown = sha256_hex(certificate);
        let expected = self.state.lock().fingerprint.clone();
        match (&self.trust, expected) {
            (Trust::Pinned, Some(expected)) if expected != shown => {
                let message = format!("the BMC's certificate has the fingerprint {shown}, not {expected}");
                return Err(self.object(BmcError::new(Cause::CertificateChanged, message)));
            }
            // Giving the BMC's own certificate as the CA is a pin by another name.
            (Trust::Signed { given, chains }, _) if !given.contains(certificate) => {
                chains.verify_server_cert(certificate, intermediates, name, ocsp, now).map_err(|error| {
                    let message = format!("the BMC's certificate, with the fingerprint {shown}, is refused: {error}");
                    self.object(BmcError::new(Cause::CertificateUntrusted, message))
                })?;
            }
            _ => {}
        }
        self.state.lock().fingerprint = Some(shown);
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_with_key(certificate, |key| {
            // In TLS 1.2 a scheme does not fix the curve, so it stands for several algorithms.
            let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
            let valid = schemes.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
                algorithm.verify_signature(&key.subject_public_key.data, message, signed.signature()).is_ok()
            });
            valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_with_key(certificate, |key| {
            let key = SubjectPublicKeyInfoDer::from(key.raw);
            rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
