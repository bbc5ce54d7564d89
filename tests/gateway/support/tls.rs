//! TLS between a client and the gateway.

use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::Gateway;

/// The setting for the files that [`Gateway::certify`] writes.
pub const TLS: &str = "server.tls = { cert_file = 'cert.pem', key_file = 'key.pem' }";

/// A client that trusts one certificate.
pub struct Trust(Arc<ClientConfig>);

impl Gateway {
    /// Writes a new certificate for `localhost`, and its key.
    pub fn certify(&self) -> Trust {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        self.write("cert.pem", &made.cert.pem());
        self.write("key.pem", &made.signing_key.serialize_pem());
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Trust(config.with_no_client_auth().into())
    }
}

impl Trust {
    pub fn secure(&self, socket: TcpStream) -> StreamOwned<ClientConnection, TcpStream> {
        StreamOwned::new(ClientConnection::new(self.0.clone(), "localhost".try_into().unwrap()).unwrap(), socket)
    }
}
