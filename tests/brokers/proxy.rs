//! A TCP proxy in front of a broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};

use crate::servers::address;

/// Text that [`spoil_text`] turns into bytes that are not UTF-8, which the clients themselves cannot send.
pub const NOT_UTF8: &str = "<binary>";

/// Connects to RabbitMQ through a proxy that spoils text. Also returns the socket by which to cut the connection.
pub async fn connect(properties: ConnectionProperties) -> (Connection, TcpStream) {
    let mut uri: AMQPUri = address("AMQP_URL").parse().unwrap();
    let server = format!("{}:{}", uri.authority.host, uri.authority.port);
    let (port, sockets) = start(server, |_, bytes| spoil_text(bytes));
    uri.authority.port = port;
    (Connection::connect_uri(uri, properties).await.unwrap(), sockets.recv().unwrap())
}

/// Returns the proxy's port, and each client's socket. `edit` gets that port and the bytes that pass either way.
pub fn start(
    server: String,
    edit: impl Fn(u16, &mut [u8]) + Clone + Send + 'static,
) -> (u16, mpsc::Receiver<TcpStream>) {
    let (proxy, (accepted, sockets)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = proxy.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in proxy.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            for pair in [[&client, &server], [&server, &client]] {
                let ([mut from, mut to], edit) = (pair.map(|socket| socket.try_clone().unwrap()), edit.clone());
                thread::spawn(move || (forward(&mut from, &mut to, |it| edit(port, it)), to.shutdown(Shutdown::Both)));
            }
            let _ = accepted.send(client);
        }
    });
    (port, sockets)
}

pub fn spoil_text(bytes: &mut [u8]) {
    replace(bytes, NOT_UTF8.as_bytes(), b"\xffbinary>");
}

/// Overwrites the first `old` with `new`, which must be as long.
pub fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..at + old.len()].copy_from_slice(new);
    }
}

fn forward(from: &mut TcpStream, to: &mut TcpStream, edit: impl Fn(&mut [u8])) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer)? {
        edit(&mut buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
