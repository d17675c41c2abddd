//! Which certificates are trusted.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Also trusts a server whose own certificate was given. One that signs itself is mostly marked as an authority's and
/// names no address, and the usual rules refuse both.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        match self.usual.verify_server_cert(own, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(Other(_) | NotValidForName | NotValidForNameContext { .. }))
                if self.given.contains(own) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

fn read<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let pem = fs::read(path).with_context(|| format!("can't read {path:?}"))?;
    let all = T::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{path:?} is not in PEM form, or is not that kind of file");
    Ok(all)
}

/// Without `trusted`, the system's authorities are.
pub fn config(
    trusted: Option<&Path>,
    certificate_and_key: Option<(&Path, &Path)>,
) -> Result<Arc<ClientConfig>> {
    let (given, mut roots) = (trusted.map(read).transpose()?, RootCertStore::empty());
    roots.add_parsable_certificates(
        given.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let provider = Arc::new(aws_lc_rs::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .context("no certificate is trusted")?;
    let verifier = Arc::new(Verifier { usual, given: given.unwrap_or_default() });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(Arc::new(match certificate_and_key {
        Some((certificate, key)) => {
            builder.with_client_auth_cert(read(certificate)?, read::<PrivateKeyDer>(key)?.remove(0))?
        }
        None => builder.with_no_client_auth(),
    }))
}
