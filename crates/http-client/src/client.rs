//! Fetching a document by its URL, within limits.

use std::io;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, LOCATION, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::connect::connect;
use crate::exchange::{basic_authorization, read_body, send};

#[derive(Clone)]
pub struct Client {
    /// With this, every URL must be `https`, also after a redirect. Without it, `http`.
    pub tls: Option<TlsConnector>,
    pub max_redirects: u32,
    pub max_body_bytes: usize,
}

/// No error quotes a URL, which may hold a password or an API key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this client is for {0} only")]
    Scheme(&'static str),
    #[error("HTTP status {0}")]
    Status(StatusCode),
    #[error("too many redirects")]
    TooManyRedirects,
    #[error("a redirect names no valid address")]
    BadRedirect,
    #[error("timeout")]
    Timeout,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Client {
    /// The body of a successful response. A user and a password in `url` are sent to its own host
    /// alone.
    pub async fn get(&self, url: &Url, deadline: Instant) -> Result<Bytes, Error> {
        timeout_at(deadline, self.follow_redirects(url.clone())).await.or(Err(Error::Timeout))?
    }

    async fn follow_redirects(&self, mut url: Url) -> Result<Bytes, Error> {
        for _ in 0..=self.max_redirects {
            let response = self.request(&url).await?;
            let status = response.status();
            if status.is_success() {
                return Ok(read_body(response.into_body(), self.max_body_bytes).await?);
            }
            let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
            let location = location.ok_or(Error::Status(status))?.to_str().ok();
            url = location.and_then(|it| url.join(it).ok()).ok_or(Error::BadRedirect)?;
        }
        Err(Error::TooManyRedirects)
    }

    async fn request(&self, url: &Url) -> Result<Response<Incoming>, Error> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let address = url.host_str().zip(url.port_or_known_default());
        let (host, port) =
            address.filter(|_| url.scheme() == scheme).ok_or(Error::Scheme(scheme))?;
        let head = request_to(url).uri(&url[Position::BeforePath..Position::AfterQuery]);
        let head = head.header(ACCEPT, "application/json, */*;q=0.9");
        let request = head.body(Full::default()).map_err(io::Error::other)?;
        Ok(send(connect(host, port, self.tls.as_ref()).await?, request).await?)
    }
}

/// The headers of every request, with the user and the password that `url` has.
pub(crate) fn request_to(url: &Url) -> Builder {
    let head = Request::builder()
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, concat!("FerryMQ/", env!("CARGO_PKG_VERSION")));
    if url.username().is_empty() && url.password().is_none() {
        return head;
    }
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let password = decoded(url.password().unwrap_or_default());
    head.header(AUTHORIZATION, basic_authorization(&decoded(url.username()), &password))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::task::JoinHandle;

    use super::*;

    const CLIENT: Client = Client { tls: None, max_redirects: 1, max_body_bytes: 2 };
    const DOCUMENT: &str = "200 OK\r\nContent-Length: 2\r\n\r\n{}";

    async fn accept(listener: &TcpListener) -> (BufReader<TcpStream>, String) {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        (stream, head)
    }

    async fn listen() -> (TcpListener, Url) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/a?b", listener.local_addr().unwrap());
        (listener, url.parse().unwrap())
    }

    /// Gives these responses in turn, and then the heads of the requests.
    async fn serve(responses: Vec<String>) -> (Url, JoinHandle<Vec<String>>) {
        let (listener, url) = listen().await;
        let server = tokio::spawn(async move {
            let mut heads = Vec::new();
            for response in responses {
                let (mut stream, head) = accept(&listener).await;
                stream.write_all(format!("HTTP/1.1 {response}").as_bytes()).await.unwrap();
                heads.push(head);
            }
            heads
        });
        (url, server)
    }

    fn redirect(to: &str) -> String {
        format!("302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n")
    }

    fn deadline() -> Instant {
        Instant::now() + Duration::from_secs(20)
    }

    #[tokio::test]
    async fn a_password_does_not_follow_a_redirect_to_another_host() {
        let (other_url, other) = serve(vec![DOCUMENT.into()]).await;
        let (mut url, first) = serve(vec![redirect(other_url.as_str())]).await;
        url.set_username("ann").unwrap();
        url.set_password(Some("p@ss")).unwrap();
        assert_eq!(CLIENT.get(&url, deadline()).await.unwrap(), "{}");
        let head = &first.await.unwrap()[0];
        assert!(head.starts_with("GET /a?b HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("authorization: Basic YW5uOnBAc3M=\r\n"), "{head}");
        assert!(!other.await.unwrap()[0].contains("authorization"));
    }

    #[tokio::test]
    async fn each_fault_is_named() {
        for (responses, cause) in [
            (vec![redirect("c"), redirect("d")], "too many redirects"),
            (vec![redirect("https://127.0.0.1")], "this client is for http only"),
            (vec![redirect("http://[")], "a redirect names no valid address"),
            (vec!["404 Not Found\r\n\r\n".into()], "HTTP status 404 Not Found"),
            (vec!["200 OK\r\n\r\n{ }".into()], "the body is larger than 2 bytes"),
        ] {
            let (url, _server) = serve(responses).await;
            assert_eq!(CLIENT.get(&url, deadline()).await.unwrap_err().to_string(), cause);
        }
    }

    #[tokio::test]
    async fn a_request_that_is_given_up_closes_its_connection() {
        let (listener, url) = listen().await;
        let (mut stream, _) = tokio::select! {
            outcome = CLIENT.get(&url, deadline()) => panic!("{outcome:?}"),
            accepted = accept(&listener) => accepted,
        };
        let rest = timeout_at(deadline(), stream.read_to_end(&mut Vec::new())).await;
        assert_eq!(rest.unwrap().unwrap(), 0);
    }
}
