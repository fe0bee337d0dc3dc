//! Opening a port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

/// Accepted sockets inherit these from their listener.
#[derive(Debug, Clone, Copy)]
pub struct SocketOptions {
    /// The kernel cuts this to its own limit.
    pub backlog: i32,
    pub nodelay: bool,
    pub keepalive: bool,
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
    /// Whether a listener on all IPv6 addresses leaves those of IPv4 alone.
    pub is_v6_only: bool,
}

impl Default for SocketOptions {
    fn default() -> Self {
        // Replies are batched by turn, so none should wait further.
        let nodelay = true;
        Self {
            backlog: 65535,
            nodelay,
            keepalive: false,
            send_buffer: None,
            receive_buffer: None,
            is_v6_only: false,
        }
    }
}

/// Opens a port on `ip`, or on all the machine's addresses.
pub fn bind(ip: Option<IpAddr>, port: u16, options: &SocketOptions) -> io::Result<TcpListener> {
    let open = |ip| {
        Socket::new(Domain::for_address(SocketAddr::new(ip, port)), Type::STREAM, None)
            .map(|it| (it, ip))
    };
    let (socket, ip) = match ip {
        Some(ip) => open(ip)?,
        None => {
            open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))?
        }
    };
    if ip.is_ipv6() {
        socket.set_only_v6(options.is_v6_only)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(options.nodelay)?;
    socket.set_keepalive(options.keepalive)?;
    if let Some(size) = options.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    if let Some(size) = options.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::new(ip, port).into())?;
    socket.listen(options.backlog)?;
    TcpListener::from_std(socket.into())
}

#[cfg(test)]
mod tests {
    use socket2::SockRef;
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn an_accepted_socket_has_the_options_of_its_listener() {
        let buffer = Some(24 << 10);
        let chosen = SocketOptions {
            backlog: 1,
            nodelay: false,
            keepalive: true,
            send_buffer: buffer,
            receive_buffer: buffer,
            is_v6_only: false,
        };
        for options in [SocketOptions::default(), chosen] {
            let listener = bind(Some(Ipv4Addr::LOCALHOST.into()), 0, &options).unwrap();
            let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (accepted, _) = listener.accept().await.unwrap();
            let socket = SockRef::from(&accepted);
            assert_eq!(socket.tcp_nodelay().unwrap(), options.nodelay);
            assert_eq!(socket.keepalive().unwrap(), options.keepalive);
            if let Some(asked) = options.send_buffer {
                // Linux doubles what it is asked for.
                for size in [socket.send_buffer_size(), socket.recv_buffer_size()] {
                    assert!((asked..=2 * asked).contains(&size.unwrap()));
                }
            }
        }
    }
}
