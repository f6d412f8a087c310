//! Makes a broken stream look broken over HTTP/1.0, which nginx speaks to its upstream by default.
//!
//! There, closing the connection is how a body ends properly. So while a stream is open, its socket is set to close
//! with a reset. The kernel does that even if turnd is killed.

use std::{
    any::Any,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    time::Duration,
};

use actix_web::{HttpRequest, dev::Extensions, http::Version, rt::net::TcpStream};
use socket2::SockRef;

#[derive(Clone, Copy)]
struct Socket(RawFd);

/// For [`HttpServer::on_connect`](actix_web::HttpServer::on_connect). With it, a stream that breaks off behind nginx's
/// default settings reaches the client as broken, and not as finished.
pub fn on_connect(connection: &dyn Any, data: &mut Extensions) {
    if let Some(socket) = connection.downcast_ref::<TcpStream>() {
        data.insert(Socket(socket.as_raw_fd()));
    }
}

/// Use it only while the request's handler or body is being polled.
pub struct ResetGuard(Option<Socket>);

impl ResetGuard {
    pub fn arm(request: &HttpRequest) -> Self {
        let guard = Self(request.conn_data().copied().filter(|_| request.version() == Version::HTTP_10));
        guard.linger(Some(Duration::ZERO));
        guard
    }

    pub fn disarm(&self) {
        self.linger(None);
    }

    #[expect(unsafe_code, reason = "a duplicate of each socket would double the descriptors")]
    fn linger(&self, linger: Option<Duration>) {
        if let Some(Socket(descriptor)) = self.0 {
            // SAFETY: handlers and bodies are polled by the task that owns the socket, so it is open.
            let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
            drop(SockRef::from(&socket).set_linger(linger));
        }
    }
}
