// SPDX-License-Identifier: GPL-2.0

//! The view `serve`: the exporter. No client without the token can keep out one that has it.
//!
//! Each connection has a thread. Clients that do not read hold only a few pages between them.

mod credentials;
mod exporter;
mod http;
mod sockets;
mod totals;

use std::{
    io::{self, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::ExitCode,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc,
    },
    thread,
    time::Duration,
};

use anyhow::{anyhow, Result};
use nix::sys::socket::{listen, Backlog};
use rustls::StreamOwned;

use self::{
    credentials::{has_token, Tls},
    exporter::Exporter,
    http::{read_request, send_error, send_page, Request},
    sockets::{Membership, Quota, Socket},
};
use crate::{
    cli::Options,
    host::{cause, Root},
};

/// For connections that have not shown the token: how many there can be, and for how long.
const MAX_ANONYMOUS: usize = 128;
const ANONYMOUS_TIME: Duration = Duration::from_secs(15);
const MAX_ANONYMOUS_SCRAPES: usize = 8;
/// For the pages of clients with the token: how many can be on their way, and for how long.
const MAX_SENDING: usize = 4;
const SENDING_TIME: Duration = Duration::from_secs(60);
/// Prometheus closes an idle connection after 5 minutes.
const IDLE_TIME: Duration = Duration::from_secs(360);
/// The pause after the process has run out of files or threads.
const PAUSE: Duration = Duration::from_millis(100);

struct Server {
    exporter: Exporter,
    token_file: PathBuf,
    tls: Option<Tls>,
    anonymous: Quota,
    anonymous_scrapes: AtomicUsize,
    sending: Quota,
}

struct Connection<'a> {
    server: &'a Server,
    socket: &'a Socket,
    client: SocketAddr,
    /// The client's place among those without a token, or `None` once it has shown the token.
    anonymous: Option<Membership<'a>>,
}

impl Connection<'_> {
    fn answer_all(&mut self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some(mut request) = read_request(&mut stream)? {
            let out = stream.get_mut();
            if !request.is_get {
                return send_error(out, "501 Not Implemented", "Only GET is served");
            }
            let Some(authorization) = &request.authorization else {
                request.keeps_connection = false;
                return self.answer_anonymous(out, &request);
            };
            if let Some(refusal) = self.why_not_authorized(authorization) {
                return send_error(out, "403 Forbidden", refusal);
            }
            self.anonymous = None;
            self.answer_trusted(out, &request)?;
            if !request.keeps_connection {
                break;
            }
            self.socket.allow(IDLE_TIME);
        }
        Ok(())
    }

    fn why_not_authorized(&self, authorization: &[u8]) -> Option<&'static str> {
        match has_token(authorization, &self.server.token_file) {
            Ok(true) => None,
            Ok(false) => Some("That is not the exporter's token"),
            Err(problem) => {
                self.server.exporter.tell(&format!("{problem:#}"));
                Some("The exporter has no token that it can use, and its log says why")
            }
        }
    }

    fn answer_anonymous(&self, out: &mut impl Write, request: &Request) -> io::Result<()> {
        let scrapes = &self.server.anonymous_scrapes;
        let has_room = scrapes.fetch_add(1, Ordering::Relaxed) < MAX_ANONYMOUS_SCRAPES;
        let page = has_room.then(|| self.server.exporter.public_page());
        scrapes.fetch_sub(1, Ordering::Relaxed);
        match page {
            Some(page) => send_page(out, request, &page),
            None => send_error(
                out,
                "503 Service Unavailable",
                "Too many scrapes are running",
            ),
        }
    }

    fn answer_trusted(&self, out: &mut impl Write, request: &Request) -> io::Result<()> {
        let exporter = &self.server.exporter;

        let (page, number) = exporter.whole_page(self.client);
        // A page that Prometheus has given up on must not count as seen.
        if self.socket.has_hung_up() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let _sending = self.server.sending.join(&self.socket.stream);
        self.socket.allow(SENDING_TIME);
        send_page(out, request, &page)?;
        exporter.note_delivery(number, self.client);
        Ok(())
    }

    fn serve(&mut self) -> io::Result<()> {
        // The last chunk of a page is small, and must not wait for an acknowledgement.
        self.socket.stream.set_nodelay(true)?;
        let Some(tls) = &self.server.tls else {
            return self.answer_all(self.socket);
        };
        let session = tls.new_session().map_err(|problem| {
            self.server.exporter.tell(&format!("{problem:#}"));
            io::ErrorKind::Other
        })?;
        let mut stream = StreamOwned::new(session, self.socket);
        self.answer_all(&mut stream)?;
        stream.conn.send_close_notify();
        stream.flush()
    }
}

impl Server {
    fn serve(&self, stream: Arc<TcpStream>, client: SocketAddr, anonymous: Membership<'_>) {
        let mut connection = Connection {
            server: self,
            socket: &Socket::new(stream, ANONYMOUS_TIME),
            client,
            anonymous: Some(anonymous),
        };
        // A client's errors are not logged, since any user could fill the log with them.
        let _ = connection.serve();
        if connection.anonymous.is_none() {
            self.exporter.note_close(client);
        }
    }
}

pub fn run(root: Root, options: Options) -> Result<ExitCode> {
    let files = options.tls_cert.clone().zip(options.tls_key.clone());
    let tls = files.map(|(certificates, key)| Tls { certificates, key });
    if let Some(tls) = &tls {
        tls.new_session()?;
    }
    let Options { address, port, .. } = &options;
    let listener = TcpListener::bind((address.as_str(), *port)).map_err(|error| {
        anyhow!(
            "cannot listen on port {port} of {address}: {}",
            cause(&error)
        )
    })?;
    listen(&listener, Backlog::MAXCONN)?;

    let server = &Server {
        exporter: Exporter::new(root, &options),
        token_file: options.token_file,
        tls,
        anonymous: Quota::new(MAX_ANONYMOUS),
        anonymous_scrapes: AtomicUsize::new(0),
        sending: Quota::new(MAX_SENDING),
    };
    thread::scope(|scope| loop {
        let accepted = listener.accept().and_then(|(stream, client)| {
            let stream = Arc::new(stream);
            let anonymous = server.anonymous.join(&stream);
            let serve = move || server.serve(stream, client, anonymous);
            thread::Builder::new().spawn_scoped(scope, serve)
        });
        if let Err(error) = accepted {
            server
                .exporter
                .tell(&format!("cannot take a connection: {}", cause(&error)));
            thread::sleep(PAUSE);
        }
    })
}
