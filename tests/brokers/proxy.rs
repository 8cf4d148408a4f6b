//! A TCP proxy in front of RabbitMQ.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};

use crate::servers::address;

/// Text that the proxy turns into bytes that are not UTF-8, which lapin itself cannot send.
pub const NOT_UTF8: &str = "<binary>";

/// Connects through a proxy. Also returns the socket by which to cut the connection.
pub async fn connect(properties: ConnectionProperties) -> (Connection, TcpStream) {
    let mut uri: AMQPUri = address("AMQP_URL").parse().unwrap();
    let (proxy, (accepted, sockets)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let server = (uri.authority.host.clone(), uri.authority.port);
    uri.authority.port = proxy.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in proxy.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            for pair in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = pair.map(|socket| socket.try_clone().unwrap());
                thread::spawn(move || (forward(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
            let _ = accepted.send(client);
        }
    });
    (Connection::connect_uri(uri, properties).await.unwrap(), sockets.recv().unwrap())
}

fn forward(from: &mut TcpStream, to: &mut TcpStream) -> io::Result<()> {
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer)? {
        if let Some(at) = buffer[..length].windows(NOT_UTF8.len()).position(|text| text == NOT_UTF8.as_bytes()) {
            buffer[at] = 0xff;
        }
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
