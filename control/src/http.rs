//! Control's one door to the network. It reads the proxy and CA variables as curl does.

use std::io::{self, BufReader, Read};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use seal_bin::relay::{RelayUrl, Trouble};
use seal_bin::{Failure, Result};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error, Proxy, ProxyProtocol, Timeout};

/// A relay holds a poll for 25 s, so only a longer silence is a failure.
const SILENCE: Duration = Duration::from_secs(45);
const CONNECTING: Duration = Duration::from_secs(20);
/// A relay that gives a byte now and then is never silent.
const LONGEST_CALL: Duration = Duration::from_secs(900);

pub struct Http {
    /// Made on first use, since loading the CA store costs more than most commands do.
    agent: LazyLock<Agent, Box<dyn FnOnce() -> Agent + Send>>,
    proxy: Option<Proxy>,
}

/// A reply's body as it arrives.
pub struct Body(BufReader<ureq::BodyReader<'static>>);

impl Http {
    pub fn new(url: &RelayUrl) -> Result<Self> {
        // Plain HTTP stays on this machine, and a proxy must not take it elsewhere.
        let proxy = if url.is_plain() { None } else { proxy_for(url)? };
        Ok(Self::with(url.is_plain(), proxy, LONGEST_CALL))
    }

    fn with(is_plain: bool, proxy: Option<Proxy>, longest_call: Duration) -> Self {
        let through = proxy.clone();
        let agent = move || {
            #[allow(
                deprecated,
                reason = "ring has no post-quantum key exchange, but TLS guards only the token, and ring builds everywhere"
            )]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(if is_plain {
                RootCerts::new_with_certs(&[])
            } else {
                roots()
            });
            let config = Agent::config_builder()
                .tls_config(tls.build())
                .proxy(through)
                .http_status_as_error(false)
                .max_redirects(0)
                .user_agent(concat!("heliograph/", env!("CARGO_PKG_VERSION")))
                .max_idle_connections(256)
                .max_idle_connections_per_host(256)
                .timeout_global(Some(longest_call))
                .timeout_resolve(Some(CONNECTING))
                .timeout_connect(Some(CONNECTING))
                .timeout_per_read(Some(SILENCE))
                .timeout_per_write(Some(SILENCE));
            config.build().into()
        };
        Self { agent: LazyLock::new(Box::new(agent)), proxy }
    }

    /// Gets `url`, giving the body to `read` if the status is 200.
    pub fn get<T>(
        &self,
        url: &str,
        token: Option<&str>,
        read: impl FnOnce(&mut Body) -> Result<T, Trouble>,
    ) -> Result<T, Trouble> {
        let request = token
            .iter()
            .fold(self.agent.get(url), |request, token| request.header("Authorization", format!("Bearer {token}")));
        read(&mut expect(200, request.call().map_err(|error| self.trouble(error))?)?)
    }

    /// Posts `body`, and succeeds only if the status is `wanted`.
    pub fn post(&self, url: &str, token: &str, body: &[u8], wanted: u16) -> Result<(), Trouble> {
        let request =
            self.agent.post(url).header("Authorization", format!("Bearer {token}")).content_type("application/json");
        // Reading the reply frees the connection for the next call.
        expect(wanted, request.send(body).map_err(|error| self.trouble(error))?)?.start();
        Ok(())
    }

    /// ureq reports a proxy that cannot be found or reached as it would the relay.
    fn trouble(&self, error: Error) -> Trouble {
        let was_connected = matches!(error, Error::Timeout(phase) if phase != Timeout::Connect);
        let is_long = matches!(&error, Error::Protocol(why) if why.to_string().contains("too many headers"));
        match (trouble(error), &self.proxy) {
            (_, Some(_)) if is_long => {
                Trouble::Proxy("its reply has more than 20 headers, the most that is read".into())
            }
            (Trouble::Dns(why), Some(proxy)) if !proxy.resolve_target() => Trouble::Proxy(why),
            (Trouble::Unreachable(why), Some(_)) if !was_connected => Trouble::Proxy(why),
            (trouble, _) => trouble,
        }
    }
}

impl Body {
    /// The first kilobyte.
    pub fn start(&mut self) -> Vec<u8> {
        let mut start = Vec::new();
        let _ = self.0.by_ref().take(1024).read_to_end(&mut start);
        start
    }
}

fn expect(wanted: u16, response: ureq::http::Response<ureq::Body>) -> Result<Body, Trouble> {
    let status = response.status().as_u16();
    let mut body = Body(BufReader::with_capacity(64 << 10, response.into_body().into_reader()));
    if status == wanted { Ok(body) } else { Err(Trouble::from_answer(status, &body.start())) }
}

fn trouble(error: Error) -> Trouble {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match &error {
        Error::HostNotFound | Error::Timeout(Timeout::Resolve) => Trouble::Dns(error.to_string()),
        Error::ConnectProxyFailed(_) | Error::InvalidProxyUrl => Trouble::Proxy(error.to_string()),
        Error::Tls(_) | Error::Rustls(_) => Trouble::Tls(error.to_string()),
        Error::Protocol(_) => Trouble::Impostor(0),
        Error::Io(io) if io.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => Trouble::Tls(io.to_string()),
        Error::Io(io) if matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) => {
            Trouble::ReplyCut
        }
        // The standard library gives a failed look-up no kind of its own.
        Error::Io(io) if io.to_string().starts_with("failed to lookup") => Trouble::Dns(io.to_string()),
        Error::Io(io) => Trouble::Unreachable(io.to_string()),
        _ => Trouble::Unreachable(error.to_string()),
    }
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// ureq's own reading of these variables differs from curl's in order, and in `no_proxy`'s subdomains.
fn proxy_for(url: &RelayUrl) -> Result<Option<Proxy>> {
    let host = url.host().to_ascii_lowercase();
    let exempt = variable(&["no_proxy", "NO_PROXY"]).unwrap_or_default().to_ascii_lowercase();
    let is_exempt = exempt.split([',', ' ']).any(|entry| exempts(entry, &host));
    let proxy = variable(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]).filter(|_| !is_exempt);
    // The value may hold a password, so it is not shown.
    let invalid =
        |_| Failure::misuse("https_proxy is not a proxy's URL").next("write it as http://USER:PASSWORD@HOST:PORT");
    // With no port, curl takes 1080 for an HTTP proxy and ureq would take 80.
    let parse = |text: String| match Proxy::new(&text)? {
        proxy if proxy.protocol() == ProxyProtocol::Http && proxy.uri().port().is_none() => {
            Proxy::new(&format!("{}:1080", text.trim_end_matches('/')))
        }
        proxy => Ok(proxy),
    };
    proxy.map(parse).transpose().map_err(invalid)
}

/// Whether an entry of `no_proxy` covers `host`: a name with its subdomains, or an address or a network.
fn exempts(entry: &str, host: &str) -> bool {
    let (name, prefix) = entry.split_once('/').unwrap_or((entry, "128"));
    let difference = match (name.parse(), host.parse()) {
        (Ok(IpAddr::V4(network)), Ok(IpAddr::V4(host))) => u128::from(network.to_bits() ^ host.to_bits()) << 96,
        (Ok(IpAddr::V6(network)), Ok(IpAddr::V6(host))) => network.to_bits() ^ host.to_bits(),
        (_, Ok(_)) => return entry == "*",
        _ => {
            let (name, host) = (entry.trim_matches('.'), host.trim_end_matches('.'));
            let is_under = host.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
            return entry == "*" || (!name.is_empty() && is_under);
        }
    };
    prefix.parse().is_ok_and(|bits: u32| difference.leading_zeros() >= bits)
}

/// `CURL_CA_BUNDLE`; else `SSL_CERT_FILE` and `SSL_CERT_DIR`; else the system's store.
fn roots() -> RootCerts {
    let found = match variable(&["CURL_CA_BUNDLE"]).map(PathBuf::from) {
        Some(bundle) => rustls_native_certs::load_certs_from_paths(Some(&bundle), None),
        None => rustls_native_certs::load_native_certs(),
    };
    if found.certs.is_empty() {
        found.errors.iter().for_each(|error| crate::screen::say(format_args!("cannot load CA certificates: {error}")));
    }
    found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

impl embedded_io::ErrorType for Body {
    type Error = io::Error;
}

impl embedded_io::Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl embedded_io::BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        io::BufRead::fill_buf(&mut self.0)
    }

    fn consume(&mut self, amount: usize) {
        io::BufRead::consume(&mut self.0, amount);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_relay_that_trickles_cannot_hold_a_call_for_ever() {
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", relay.local_addr().unwrap());
        std::thread::spawn(move || -> io::Result<()> {
            let mut client = relay.accept()?.0;
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")?;
            (0..1000).try_for_each(|_| {
                std::thread::sleep(Duration::from_millis(30));
                client.write_all(b" ")
            })
        });
        let read = Http::with(true, None, Duration::from_millis(200)).get(&url, None, |body| Ok(body.start().len()));
        assert_ne!(read, Ok(1000));
    }

    #[test]
    fn a_proxy_that_is_down_is_not_taken_for_the_relay() {
        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let call = |proxy| Http::with(true, proxy, LONGEST_CALL).get(&format!("https://{closed}"), None, |_| Ok(()));
        assert!(matches!(call(Proxy::new(&closed.to_string()).ok()), Err(Trouble::Proxy(_))));
        assert!(matches!(call(None), Err(Trouble::Unreachable(_))));
    }

    #[test]
    fn a_proxy_whose_reply_has_too_many_headers_is_named() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || -> io::Result<u64> {
            let mut client = listener.accept()?.0;
            client.write_all(format!("HTTP/1.1 200 OK\r\n{}\r\n", "X: y\r\n".repeat(21)).as_bytes())?;
            io::copy(&mut client, &mut io::sink())
        });
        let http = Http::with(true, Proxy::new(&address.to_string()).ok(), LONGEST_CALL);
        let called = http.get(&format!("https://{address}"), None, |_| Ok(()));
        assert!(matches!(&called, Err(Trouble::Proxy(why)) if why.contains("20 headers")), "{called:?}");
    }

    #[test]
    fn no_proxy_covers_subdomains_and_networks_as_it_does_for_curl() {
        let covered = [
            ("*", "a.org"),
            (".a.org", "b.a.org"),
            ("a.org", "a.org."),
            ("10.0.0.0/8", "10.9.9.9"),
            ("fd00::/8", "fd12::1"),
            ("10.0.0.1", "10.0.0.1"),
        ];
        let other = [
            ("", "a.org"),
            ("a.org", "ba.org"),
            ("10.0.0.0/8", "11.0.0.1"),
            ("0.1", "10.0.0.1"),
            ("10.0.0.1", "10.0.0.2"),
        ];
        assert!(covered.into_iter().all(|(entry, host)| exempts(entry, host)));
        assert!(!other.into_iter().any(|(entry, host)| exempts(entry, host)));
    }
}
